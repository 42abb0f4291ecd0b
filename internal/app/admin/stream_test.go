package admin

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestFailedStreamsDoNotLookWhole(t *testing.T) {
	for _, size := range []int{10, 3 * writeChunk} {
		b := newFakeBroker()
		b.fault, b.messages[0].Payload = errors.New("disk on fire"), slices.Repeat([]byte("x"), size)
		b.backup = func(_ context.Context, w io.Writer) error {
			_, err := w.Write(make([]byte, size))
			return errors.Join(err, b.fault)
		}
		e := serve(t, b, Options{})
		for _, path := range []string{"/backup", "/queue/export?client_id=a"} {
			response := e.open(http.MethodGet, Prefix+path)
			body, err := io.ReadAll(response.Body)
			response.Body.Close()
			refused := response.StatusCode == http.StatusInternalServerError && strings.Contains(string(body), "on fire")
			if early := size < writeChunk; refused != early || errors.Is(err, io.ErrUnexpectedEOF) == early {
				t.Errorf("%s failing after %d bytes: status %d, %v", path, size, response.StatusCode, err)
			}
		}
		if strings.Count(e.logged(), "on fire") != 2 {
			t.Errorf("logged %s", e.logged())
		}
	}
}

func TestStreamOutlastsTheWriteTimeout(t *testing.T) {
	const stall = 200 * time.Millisecond
	b := newFakeBroker()
	b.backup = func(_ context.Context, w io.Writer) (err error) {
		for range 2 {
			_, err = w.Write(make([]byte, 2*writeChunk))
			time.Sleep(stall * 3 / 2) // a slow disk, which is not the reader's fault
		}
		return err
	}
	response := serve(t, b, Options{stall: stall}).open(http.MethodGet, Prefix+"/backup")
	defer response.Body.Close()
	if n, err := io.Copy(io.Discard, response.Body); n != 4*writeChunk || err != nil || response.Header.Get(SizeHeader) != "42" {
		t.Errorf("%d bytes, %v, headers %v", n, err, response.Header)
	}
}

func writeForever(w io.Writer) (err error) {
	for chunk := make([]byte, writeChunk); err == nil; {
		_, err = w.Write(chunk)
	}
	return err
}

func TestStalledReaderIsDropped(t *testing.T) {
	b, ended := newFakeBroker(), make(chan error, 1)
	b.backup = func(_ context.Context, w io.Writer) error {
		ended <- writeForever(w)
		return nil
	}
	defer serve(t, b, Options{stall: 200 * time.Millisecond}).open(http.MethodGet, Prefix+"/backup").Body.Close()
	select {
	case err := <-ended:
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Error(err)
		}
	case <-time.After(20 * time.Second):
		t.Error("still writing")
	}
}

func TestStreamsLeaveRoomAndEndAtClose(t *testing.T) {
	var running atomic.Int32
	b := newFakeBroker()
	b.backup = func(ctx context.Context, w io.Writer) error {
		running.Add(1)
		defer running.Add(-1)
		err := writeForever(w)
		<-ctx.Done()
		time.Sleep(20 * time.Millisecond) // tidying up, which Close must wait for
		return err
	}
	e := serve(t, b, Options{})
	for range maxBackups {
		defer e.open(http.MethodGet, Prefix+"/backup").Body.Close()
	}
	for path, want := range map[string]int{Prefix + "/backup": http.StatusTooManyRequests, Prefix + "/queue/export?client_id=none": http.StatusNotFound, "/readyz": http.StatusOK} {
		if got, _ := e.do(http.MethodGet, path); got != want {
			t.Errorf("%s answers %d, want %d", path, got, want)
		}
	}
	if e.Close(); running.Load() != 0 {
		t.Errorf("%d backups outlived Close", running.Load())
	}
}
