package raftgroup

import "testing"

// A leader that wakes from a pause hears of its successor in the same step in which it
// acts as leader. The world fails on any message that its recipient cannot read.
func TestDeposedLeaderPassesNothingOn(t *testing.T) {
	for name, act := range map[string]func(*replica){
		"confirm":  func(r *replica) { r.Confirm(0, []byte("a token.")) },
		"transfer": func(r *replica) { r.Transfer(0, 2) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, 2)
			old := w.replicas[0]
			old.down = true
			w.until("another led", func() bool { return w.replicas[1].Status(0).LeaderReady || w.replicas[2].Status(0).LeaderReady })
			w.pass = func(m message) bool {
				if m.to == old.id {
					must(t, old.Receive(w.now, m.from, m.bytes))
				}
				return true
			}
			w.write(2)
			if !old.Status(0).Leading || old.groups[0].leads() {
				t.Fatal("it is not between hearing of its successor and acting on that")
			}
			act(old)
			old.down, w.pass = false, nil
			w.write(2)
			w.converge()
		})
	}
}
