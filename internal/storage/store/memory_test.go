package store

import "testing"

func TestSizeClassesFitTightly(t *testing.T) {
	for size := 1; size <= 32<<10; size++ {
		class := classOf(size)
		if class >= classes || classSize(class) < size || class > 0 && classSize(class-1) >= size {
			t.Fatalf("%d bytes get class %d", size, class)
		}
	}
	if classOf(32<<10+1) < classes {
		t.Error("the classes reach past 32 KiB")
	}
}

func TestMemoryCountsAMessageOnce(t *testing.T) {
	var mem Memory
	m := mem.New(&Body{Topic: []byte("t"), Payload: make([]byte, 99_999)}, 2)
	mem.Hold(m)
	for refs := int64(3); refs > 0; refs-- {
		if want := 100_000 + messageOverhead + refs*refOverhead; mem.Used() != want {
			t.Fatalf("%d references take %d bytes, want %d", refs, mem.Used(), want)
		}
		mem.Release(m)
	}
	if mem.Used() != 0 {
		t.Errorf("%d bytes are left", mem.Used())
	}
}
