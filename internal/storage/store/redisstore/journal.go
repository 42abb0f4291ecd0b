package redisstore

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
)

// journalLimits say how long operations are kept.
type journalLimits struct {
	// age is how long Redis must have been seen running with an operation. Under
	// everysec it may reply, and then put off writing its file for two seconds.
	age time.Duration
	// Up to least bytes are kept whatever their age. Past most, writers wait while
	// Redis may not have synced the oldest, or a server that could become the master lacks it.
	least, most int64
}

var defaultLimits = journalLimits{age: 3 * time.Second, least: 16 << 20, most: 256 << 20}

// journal is the latest operations, in order. The last is always kept, as it says
// what mark the keys should be at.
type journal struct {
	limits journalLimits
	ops    deque.Deque[*op]
	bytes  int64

	// uptime passes only while Redis answers, so that nothing ages in an outage.
	uptime  time.Duration
	heard   time.Time
	written uint64 // age would make operations up to this one no safer
}

func (j *journal) last() *op { return *j.ops.At(j.ops.Len() - 1) }

func (j *journal) add(o *op) {
	j.ops.PushBack(o)
	j.bytes += o.size
}

// following returns the index of the operation that starts from a mark.
func (j *journal) following(at mark) (i int, ok bool) {
	if j.ops.Len() == 0 {
		return 0, false
	}
	if (*j.ops.At(0)).before == at {
		return 0, true // perhaps the claim, which starts from another owner
	}
	behind := j.last().after.number - at.number
	if behind == 0 || behind > uint64(j.ops.Len()) {
		return 0, false
	}
	i = j.ops.Len() - int(behind)
	return i, (*j.ops.At(i)).before == at
}

// tick notes that Redis has answered.
func (j *journal) tick() {
	now := time.Now()
	j.uptime += min(now.Sub(j.heard), watchEvery)
	j.heard = now
}

// trim drops what need not be kept, and reports whether there is room for more.
func (j *journal) trim(c *coverage) (room bool) {
	for j.ops.Len() > 1 && j.bytes > j.limits.least {
		o := *j.ops.At(0)
		number, young := o.after.number, j.uptime-o.stored < j.limits.age
		needed := number >= c.next || young && number > j.written
		wanted := young || slices.Contains(c.absent, number)
		full := j.bytes > j.limits.most
		if needed || wanted && !full {
			return !full
		}
		j.bytes -= j.ops.PopFront().size
	}
	return true
}

// first returns the number of the oldest operation.
func (j *journal) first() uint64 { return (*j.ops.At(0)).after.number }
