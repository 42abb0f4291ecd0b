package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
	"github.com/holdfast-mqtt/holdfast/internal/app/bench/process"
	"github.com/holdfast-mqtt/holdfast/tools/internal/tool"
)

// report writes a row as each stage ends, since a run takes minutes.
type report struct {
	out   io.Writer
	o     options
	empty uint64 // the live heap with no clients
}

func newReport(out io.Writer, o options) *report {
	head := tool.Table{Head: []string{"Stage", "Clients:", "Time:", "CPU for each:", "Tries again:", "Live heap for each:"}}
	fmt.Fprint(out, head.String())
	return &report{out: out, o: o, empty: liveHeap()}
}

func liveHeap() uint64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// measure plays a stage, and writes its row.
func (r *report) measure(ctx context.Context, f *fleet, s stage) error {
	if s.clients == 0 {
		return nil
	}
	before, err := process.Read(os.Getpid())
	if err != nil {
		return err
	}
	began, retries := time.Now(), f.retries
	err = r.profileCPU(s.name, func() error { return f.play(ctx, s, r.o.patience) })
	if err != nil {
		return err
	}
	took := time.Since(began)
	after, err := process.Read(os.Getpid())
	if err != nil {
		return err
	}
	heap := ""
	if r.o.weigh {
		heap = bench.Bytes((float64(liveHeap()) - float64(r.empty)) / float64(r.o.clients))
	}
	cells := []string{
		s.name, bench.Count(float64(s.clients)), fmt.Sprintf("%.1f s", took.Seconds()),
		bench.Micros(float64((after.CPU - before.CPU).Microseconds()) / float64(s.clients)),
		bench.Count(float64(f.retries - retries)), heap,
	}
	fmt.Fprintf(r.out, "|%s|\n", strings.Join(cells, "|"))
	return r.profileHeap(s.name)
}

func (r *report) profileCPU(stage string, job func() error) error {
	if r.o.profiles == "" {
		return job()
	}
	file, err := os.Create(filepath.Join(r.o.profiles, stage+".cpu"))
	if err != nil {
		return err
	}
	err = pprof.StartCPUProfile(file)
	if err == nil {
		err = job()
		pprof.StopCPUProfile()
	}
	return errors.Join(err, file.Close())
}

func (r *report) profileHeap(stage string) error {
	if r.o.profiles == "" {
		return nil
	}
	file, err := os.Create(filepath.Join(r.o.profiles, stage+".heap"))
	if err != nil {
		return err
	}
	return errors.Join(pprof.WriteHeapProfile(file), file.Close())
}

// finish follows the last stage.
func (r *report) finish(f *fleet) error {
	peak, err := process.PeakResident(os.Getpid())
	if err != nil {
		return err
	}
	fmt.Fprintf(r.out, "\n%s messages checked, none lost, %s repeated. Peak resident memory: %s.\n",
		bench.Count(float64(f.delivered)), bench.Count(float64(f.repeated)), bench.Bytes(float64(peak)))
	return nil
}
