package store

// Shared reports whether a message of a [Memory] has other references than the caller's.
func (m *Message) Shared() bool { return m.refs.Load() > 1 }

// Bare returns an entry for the same body, with none of the terms on which this one is
// delivered. Like [Entry.Copy], it adds no reference to the message.
func (e *Entry) Bare() Entry {
	return Entry{Msg: e.Msg, ID: e.ID, At: e.At, Expires: e.Expires, Len: e.Len, framing: e.framing}
}

// BodyBytes returns the most that the bodies take, each counted once: those in the index, and
// all the log since the last checkpoint. It reads a key for each segment.
func (d *Disk) BodyBytes() (size int64) {
	saved := d.Saved()
	err := ScanNumbered(d.kv, keySegment, func(_ uint64, in *Decoder) {
		size += int64(in.Uint())
		in.skip(in.Len())
	})
	if err != nil {
		return d.Size()
	}
	for _, s := range d.log.Segments() {
		size += min(max(int64(s.Base)+s.Size-int64(saved), 0), s.Size)
	}
	return size
}
