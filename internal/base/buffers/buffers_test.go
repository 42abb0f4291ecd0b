package buffers

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestGetHasRoomAndWastesLittle(t *testing.T) {
	for _, size := range []int{1, Least, Least + 1, 2 * Least, 2*Least + 1, 100_000, Most - 1, Most, Most + 1} {
		for range 2 { // new, and then lent again
			b := Get(size)
			if len(b) != 0 || cap(b) < size || cap(b) > size+size/8 {
				t.Errorf("for %d bytes, got length %d and capacity %d", size, len(b), cap(b))
			}
			Put(append(b, 1))
		}
	}
}

func TestAnOddSliceIsNotLentAsALargerOne(t *testing.T) {
	odd := make([]byte, Least+1)
	for range 20 {
		Put(odd)
		if b := Get(Least + 1); &b[:1][0] == &odd[0] {
			t.Fatalf("a slice of %d bytes was lent as one of %d", len(odd), cap(b))
		}
	}
}

func TestBorrowersShareNoMemory(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	var got, want [4][]byte
	for step := range 2000 {
		i := rng.IntN(len(got))
		if rng.IntN(4) == 0 {
			Put(got[i])
			got[i], want[i] = nil, nil
		}
		data := bytes.Repeat([]byte{byte(step)}, rng.IntN(2*Least))
		got[i] = append(Move(got[i], len(got[i])+len(data)), data...)
		want[i] = append(want[i], data...)
		if !bytes.Equal(got[i], want[i]) {
			t.Fatalf("step %d: slice %d has changed", step, i)
		}
	}
}
