package redistest

import (
	"net"
	"testing"
	"time"
)

func TestKillFreezeAndRewind(t *testing.T) {
	t.Parallel()
	s := Start(t, Options{Unix: true, Password: "secret"})
	s.Do("SET", "k", "early")
	rewind := s.Mark()
	s.Do("SET", "k", "late")
	s.Mark()
	if s.Restart(); s.Do("GET", "k") != "late" {
		t.Error("a restart lost what was written")
	}
	if rewind(); s.Do("GET", "k") != "early" {
		t.Error("a rewind kept what came after the mark")
	}

	s.Freeze()
	conn, err := net.Dial("unix", s.Addr)
	s.must(err)
	defer conn.Close()
	_, _ = conn.Write([]byte("PING\r\n"))
	_ = conn.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
	if n, _ := conn.Read(make([]byte, 1)); n > 0 {
		t.Error("a frozen server answered")
	}
	s.Thaw()
	s.Do("PING")
}

func TestFailover(t *testing.T) {
	t.Parallel()
	g := StartGroup(t, Options{Password: "secret"})
	old := g.Master()
	old.Kill()
	g.AwaitFailover(old).Do("SET", "k", "v")
}
