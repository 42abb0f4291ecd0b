package bench

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// precision is the number of bits kept after a value's leading one. The middle of
// a bucket is then within 0.8% of all that is in it.
const precision = 6

// histogram counts durations in buckets that widen with each power of two. It
// is safe for concurrent use.
type histogram struct {
	counts [(64 - precision) << precision]atomic.Uint64
}

func (h *histogram) add(d time.Duration, n uint64) {
	v := uint64(max(d, 0))
	shift := max(bits.Len64(v)-precision-1, 0)
	h.counts[shift<<precision+int(v>>shift)].Add(n)
}

// quantile returns the value that the fraction q of all values do not exceed.
func (h *histogram) quantile(q float64) time.Duration {
	var total uint64
	for i := range h.counts {
		total += h.counts[i].Load()
	}
	rank := max(uint64(math.Ceil(q*float64(total))), 1)
	for i := range h.counts {
		n := h.counts[i].Load()
		if n >= rank {
			shift := max(i>>precision-1, 0)
			return time.Duration(i-shift<<precision)<<shift + time.Duration(1)<<shift/2
		}
		rank -= n
	}
	return 0
}
