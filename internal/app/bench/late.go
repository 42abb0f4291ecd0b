package bench

import (
	"bytes"
	"time"
)

// maxLateBursts bounds the bursts whose acknowledgements wait. Past it, subscribers
// stop reading until some have been sent.
const maxLateBursts = 1 << 16

// lateAcks answers one burst, once [Shape.AckDelay] has passed.
type lateAcks struct {
	conn *conn
	acks []byte
	due  time.Duration
}

// ackLate copies the acknowledgements of a burst that arrived at that time.
func (r *run) ackLate(c *conn, acks []byte, arrived time.Duration) {
	if len(acks) == 0 {
		return
	}
	r.owed.Add(1)
	select {
	case r.late <- lateAcks{conn: c, acks: bytes.Clone(acks), due: arrived + r.cfg.AckDelay}:
	case <-r.ctx.Done():
	}
}

// sendLateAcks needs no more than a queue, since all wait equally long.
func (r *run) sendLateAcks() {
	for {
		select {
		case late := <-r.late:
			if wait := late.due - r.now(); wait > 0 && !r.sleep(wait) {
				return
			}
			_ = late.conn.write(late.acks) // its reader reports a broken connection
			r.owed.Add(-1)
		case <-r.ctx.Done():
			return
		}
	}
}
