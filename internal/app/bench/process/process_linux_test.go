package process

import (
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"
)

func rusage(t *testing.T) time.Duration {
	var u syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &u); err != nil {
		t.Error(err)
	}
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

func read(t *testing.T) Usage {
	t.Helper()
	u, err := Read(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	return u
}

func TestCPUAgreesWithGetrusage(t *testing.T) {
	var wg sync.WaitGroup
	until := rusage(t) + 100*time.Millisecond
	for range 3 {
		wg.Go(func() {
			runtime.LockOSThread() // so that the thread ends, and its time must still count
			for rusage(t) < until && !t.Failed() {
				runtime.Gosched()
			}
		})
	}
	wg.Wait()
	low, got, high := rusage(t), read(t).CPU, rusage(t)
	if got < low-time.Millisecond || got > high+time.Millisecond {
		t.Errorf("got %v, want between %v and %v", got, low, high)
	}
}

func TestResidentCountsOnlyTouchedPages(t *testing.T) {
	const size = 64 << 20
	before := read(t).Resident
	memory, err := syscall.Mmap(-1, 0, 4*size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < size; i += os.Getpagesize() {
		memory[i] = 1
	}
	if grew := read(t).Resident - before; grew < size*3/4 || grew > size*2 {
		t.Errorf("touching %d bytes added %d", size, grew)
	}
	if err := syscall.Munmap(memory); err != nil {
		t.Error(err)
	}
}

func TestEndedProcess(t *testing.T) {
	cmd := exec.Command("true")
	if err := cmd.Run(); err != nil {
		t.Fatal(err)
	}
	if u, err := Read(cmd.Process.Pid); err == nil {
		t.Errorf("got %+v", u)
	}
}
