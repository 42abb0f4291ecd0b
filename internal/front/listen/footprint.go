package listen

import "github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"

// What the parts of an idle connection take, beside its session, in bytes.
const (
	goroutineBytes = 8 << 10  // the stack and buffer of the goroutine driver
	tunnelBytes    = 512      // with the state of WebSocket
	tlsBytes       = 12 << 10 // with the buffer that crypto/tls keeps for its largest record
)

// Footprint implements [writer.Buffering].
func (u *tunnel) Footprint() (idle, held int64) {
	if under, ok := u.under.(writer.Buffering); ok {
		idle, held = under.Footprint()
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	idle += tunnelBytes
	if u.tls != nil {
		idle += tlsBytes
	}
	if u.wire.out != nil {
		held += int64(cap(*u.wire.out))
	}
	return idle, held
}

// Footprint implements [writer.Buffering]. What waits is counted twice, for the write
// that it waits behind.
func (st *stream) Footprint() (idle, held int64) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.pending != nil {
		held = int64(len(*st.pending))
	}
	return goroutineBytes, 2 * held
}
