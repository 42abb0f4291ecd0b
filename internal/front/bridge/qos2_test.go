package bridge

import "testing"

func TestQoSIsLoweredOnlyOnEvidence(t *testing.T) {
	steps := map[rune]func(*qos2Support){
		'1': func(q *qos2Support) { q.answered(1) },
		'2': func(q *qos2Support) { q.answered(2) },
		'i': func(q *qos2Support) { q.fail(2, conclusive) }, // ignored
		'c': func(q *qos2Support) { q.fail(2, suggestive) }, // closed on
		's': func(q *qos2Support) { q.fail(1, conclusive) }, // stalled at QoS 1 too
	}
	for history, want := range map[string]bool{
		"i":         true,
		"i1":        false,
		"i1i1":      true,
		"i12i":      false,
		"2iiii":     false,
		"isis1":     false,
		"i1is":      false,
		"ccc":       false,
		"cccc1ccc":  false,
		"cccc1cccc": true,
	} {
		var q qos2Support
		for _, step := range history {
			steps[step](&q)
		}
		if q.lowers() != want {
			t.Errorf("after %s, lowers is %v", history, !want)
		}
	}
}
