package main

import (
	"fmt"
	"io"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench"
)

// table prints each row as soon as it is known, so that it shows progress too.
type table struct {
	out    io.Writer
	part   string
	missed int
}

func newTable(out io.Writer) *table {
	fmt.Fprint(out, "|Part|Figure|Measured|Target|Result|\n|-|-|-:|-|-|\n")
	return &table{out: out}
}

func (t *table) row(figure, measured, target, result string) {
	fmt.Fprintf(t.out, "|%s|%s|%s|%s|%s|\n", t.part, figure, measured, target, result)
}

// note prints a figure that has no target.
func (t *table) note(figure, measured string) { t.row(figure, measured, "", "") }

func (t *table) judge(figure, measured, target string, met bool) {
	result := "met"
	if !met {
		result = "missed"
		t.missed++
	}
	t.row(figure, measured, target, result)
}

func (t *table) resident(figure string, bytes, limit int64) {
	t.judge(figure, mebibytes(bytes), fmt.Sprintf("under %d MiB", limit>>20), bytes < limit)
}

// checked records a drain. One that finds a fault ends its part with an error.
func (t *table) checked(n int) {
	t.row("Messages received intact and in order", count(n), "all", "met")
}

func count(n int) string             { return bench.Count(float64(n)) }
func perSecond(rate float64) string  { return bench.Count(rate) + "/s" }
func mebibytes(n int64) string       { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }
func megabytes(n int64) string       { return fmt.Sprintf("%.1f MB", float64(n)/1e6) }
func percent(share float64) string   { return fmt.Sprintf("%.1f%%", 100*share) }
func seconds(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }
