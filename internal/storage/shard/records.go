package shard

// Records are some that are being gathered. A burst of deliveries that end in order makes one.
type Records struct {
	// Bytes lacks the last run of those, until End.
	Bytes []byte
	run   Complete
}

// Add appends a record. It is generic so that r stays on the stack.
func Add[R interface{ Append([]byte) []byte }](to *Records, r R) { to.Bytes = r.Append(to.Bytes) }

// Complete records the end of a delivery.
func (r *Records) Complete(session ID, serial Serial) {
	run := &r.run
	if run.Count == 0 || run.Count == Lap || run.Session != session || serial != run.First+Serial(run.Count) {
		r.End()
		*run = Complete{Session: session, First: serial}
	}
	run.Count++
}

// End returns all the records. Those that are added later come after them.
func (r *Records) End() []byte {
	if r.run.Count > 0 {
		r.Bytes = r.run.Append(r.Bytes)
		r.run.Count = 0
	}
	return r.Bytes
}

// Empty reports whether there are none.
func (r *Records) Empty() bool { return len(r.Bytes) == 0 && r.run.Count == 0 }

// Reset empties them, and keeps their memory.
func (r *Records) Reset() { *r = Records{Bytes: r.Bytes[:0]} }
