package store

import (
	"encoding/binary"
	"fmt"
)

// The store's own keys in the KV. Integers in keys are big-endian.
//
//	'm' id:8             body
//	'q' queue:8 chunk:8  | first position | entry … |
//
//	entry = | message id | QoS<<1 + retain | subscription identifiers |
const (
	keyMessage = 'm'
	keyChunk   = 'q'

	chunkShift = 8 // 256 entries
)

// Key returns the key of a numbered thing of the given kind.
func Key(kind byte, id uint64) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, 17), kind), id)
}

func chunkKey(queue uint64, chunk int64) []byte {
	return binary.BigEndian.AppendUint64(Key(keyChunk, queue), uint64(chunk))
}

// chunks returns the range of chunks that hold the span's positions.
func (s span) chunks() span {
	if s.from >= s.to {
		return span{}
	}
	return span{s.from >> chunkShift, (s.to-1)>>chunkShift + 1}
}

// Checkpoint is what changed since the checkpoint before. It is gathered while
// the state stands still, and can be written afterwards: bodies are immutable,
// so it holds them without copying.
type Checkpoint struct {
	mem     *Memory
	changes []change
}

// change sets key to value followed by body, or deletes it if both are nil.
type change struct {
	key, value []byte
	body       *Message
}

// Checkpoint starts a checkpoint. Each must be written, in turn.
func (mem *Memory) Checkpoint() *Checkpoint {
	c := &Checkpoint{mem: mem}
	mem.mu.Lock()
	dead := mem.dead
	mem.dead = nil
	mem.mu.Unlock()
	for _, id := range dead {
		c.Delete(Key(keyMessage, id))
	}
	return c
}

// Set stores value, followed by the encoded body unless that is nil. It keeps
// its arguments. The body must not be one that is recycled.
func (c *Checkpoint) Set(key, value []byte, body *Message) {
	c.changes = append(c.changes, change{key, value, body})
}

// Delete removes a key.
func (c *Checkpoint) Delete(key []byte) { c.Set(key, nil, nil) }

// AppendEntry encodes an entry, and saves its message if no checkpoint has yet.
func (c *Checkpoint) AppendEntry(dst []byte, e *Entry) []byte {
	if e.Msg.id == 0 {
		c.mem.lastID++
		e.Msg.id = c.mem.lastID
		c.Set(Key(keyMessage, e.Msg.id), nil, e.Msg)
	}
	return AppendBytes(AppendUint(dst, e.Msg.id, PackQoS(e.QoS, e.Retain)), e.SubIDs)
}

// AppendQueue encodes the bounds of a queue, and saves its changed chunks.
func (c *Checkpoint) AppendQueue(dst []byte, id uint64, q *Queue) []byte {
	live := q.live()
	was, is := q.saved.chunks(), live.chunks()
	for chunk := was.from; chunk < was.to; chunk++ {
		if chunk < is.from || chunk >= is.to {
			c.Delete(chunkKey(id, chunk))
		}
	}
	for chunk := is.from; chunk < is.to; chunk++ {
		from, to := max(chunk<<chunkShift, live.from), min((chunk+1)<<chunkShift, live.to)
		if q.clean.from <= from && to <= q.clean.to {
			continue
		}
		value := AppendUint(nil, uint64(from))
		for pos := from; pos < to; pos++ {
			value = c.AppendEntry(value, q.At(int(pos-q.head)))
		}
		c.Set(chunkKey(id, chunk), value, nil)
	}
	q.saved, q.clean = live, live
	return AppendUint(dst, uint64(q.head), uint64(q.Len()))
}

// Fill hands the changes to a [KV.Update].
func (c *Checkpoint) Fill(w Writer) {
	var buf []byte
	var body Body
	for _, ch := range c.changes {
		switch {
		case ch.body != nil:
			ch.body.View(&body)
			buf = body.Append(append(buf[:0], ch.value...))
			w.Set(ch.key, buf)
		case ch.value != nil:
			w.Set(ch.key, ch.value)
		default:
			w.Delete(ch.key)
		}
	}
}

// Loader reads back the entries and queues that checkpoints saved.
type Loader struct {
	mem      *Memory
	messages map[uint64]*Message
	chunks   map[string][]byte
}

// Load reads the saved messages into the Memory, which must be new.
func (mem *Memory) Load(kv KV) (*Loader, error) {
	l := &Loader{mem: mem, messages: map[uint64]*Message{}, chunks: map[string][]byte{}}
	err := ScanNumbered(kv, keyMessage, func(id uint64, d *Decoder) {
		var body Body
		body.Decode(d)
		m := mem.New(&body, 1)
		m.id, mem.lastID = id, id
		l.messages[id] = m
	})
	if err != nil {
		return nil, err
	}
	return l, kv.Scan([]byte{keyChunk}, func(key, value []byte) error {
		l.chunks[string(key)] = append([]byte(nil), value...)
		return nil
	})
}

// Scan decodes each value of a kind. name is the rest of its key.
func Scan(kv KV, kind byte, decode func(name []byte, d *Decoder)) error {
	return kv.Scan([]byte{kind}, func(key, value []byte) error {
		d := NewDecoder(value)
		if decode(key[1:], &d); d.Err() != nil || d.More() {
			return fmt.Errorf("key %q: %w", key, ErrMalformed)
		}
		return nil
	})
}

// ScanNumbered is [Scan] for the keys that [Key] makes.
func ScanNumbered(kv KV, kind byte, decode func(id uint64, d *Decoder)) error {
	return Scan(kv, kind, func(name []byte, d *Decoder) {
		if len(name) != 8 {
			d.Fail()
			return
		}
		decode(binary.BigEndian.Uint64(name), d)
	})
}

// Entry reads what [Checkpoint.AppendEntry] wrote. If ok is false, d has failed.
func (l *Loader) Entry(d *Decoder) (e Entry, ok bool) {
	if e = l.entry(d); e.Msg == nil {
		d.Fail()
		return Entry{}, false
	}
	l.mem.Hold(e.Msg)
	return e, true
}

func (l *Loader) entry(d *Decoder) Entry {
	e := Entry{Msg: l.messages[d.Uint()]}
	e.QoS, e.Retain = d.QoS()
	e.SubIDs = append(e.SubIDs, d.Bytes()...)
	return e
}

// Queue reads what [Checkpoint.AppendQueue] wrote.
func (l *Loader) Queue(d *Decoder, id uint64, q *Queue) {
	q.head = int64(d.Uint())
	want := span{q.head, q.head + int64(d.Uint())}
	for chunks := want.chunks(); chunks.from < chunks.to; chunks.from++ {
		chunk := NewDecoder(l.chunks[string(chunkKey(id, chunks.from))])
		for pos := int64(chunk.Uint()); chunk.More(); pos++ {
			if pos < q.head {
				l.entry(&chunk) // consumed since the chunk was written
			} else if e, ok := l.Entry(&chunk); ok {
				q.Push(e)
			}
		}
		if chunk.Err() != nil {
			break
		}
	}
	if q.live() != want {
		d.Fail()
	}
	q.saved, q.clean = want, want
}

// Close ends loading. The next checkpoint deletes the messages that no entry
// claimed.
func (l *Loader) Close() {
	for _, m := range l.messages {
		l.mem.Release(m)
	}
}
