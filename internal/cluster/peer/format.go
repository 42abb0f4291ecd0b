package peer

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// A connection goes like this. Integers are little-endian.
//
//	dialler                                   listener
//	| version | HOLDPEER |              ─►
//	                                    ◄─    | version | HOLDPEER |
//	          TLS 1.3, with a certificate each; the rest is inside it
//	| purpose | length (2) | address |  ─►
//	                                    ◄─    | keep-alive |
//
// The TLS hello may name the keys that the dialler has: see [keyring].
//
// A stream then belongs to its user. A link goes on:
//
//	| length (4) | frame | ...          ─►
//	                                    ◄─    | keep-alive | ...
//
// The greeting is the same in every version, so two nodes that differ in it both say so. That
// keeps them apart, so a release that can be rolled out leaves the version as it is.
const (
	version    = 2
	magic      = "HOLDPEER"
	maxAddress = 512

	forFrames byte = 'F'
	forBulk   byte = 'B' // a second link
	forStream byte = 'S'
	keepAlive byte = '.'
)

// The reasons for which a connection is refused. [Mesh.Problem] wraps them.
var (
	ErrNotPeer = errors.New("not a Holdfast peer")
	ErrVersion = errors.New("unsupported peer protocol")
	ErrSecret  = errors.New("wrong secret")
)

func writeGreeting(w io.Writer) error {
	_, err := w.Write(append([]byte{version}, magic...))
	return err
}

func readGreeting(r io.Reader) error {
	const mqttConnect = 0x10
	var b [1 + len(magic)]byte
	n, err := io.ReadFull(r, b[:])
	foreign := n > 0 && string(b[1:n]) != magic[:n-1]
	switch {
	case foreign && b[0] == mqttConnect:
		return fmt.Errorf("%w but an MQTT client; point it at an MQTT listener, not the cluster's port", ErrNotPeer)
	case foreign:
		return fmt.Errorf("%w: it began with %q; check the address and port", ErrNotPeer, b[:n])
	case err != nil:
		return err
	case b[0] > version:
		return fmt.Errorf("%w: its version %d is newer than this node's %d; upgrade this node", ErrVersion, b[0], version)
	case b[0] < version:
		return fmt.Errorf("%w: its version %d is older than this node's %d; stop every node, upgrade them all, and then start them", ErrVersion, b[0], version)
	}
	return nil
}

// hello is what a dialler says of itself.
type hello struct {
	purpose byte
	address string
}

func (h hello) write(w io.Writer) error {
	_, err := w.Write(append(binary.LittleEndian.AppendUint16([]byte{h.purpose}, uint16(len(h.address))), h.address...))
	return err
}

func readHello(r io.Reader) (hello, error) {
	var head [3]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return hello{}, err
	}
	purpose, n := head[0], binary.LittleEndian.Uint16(head[1:])
	if purpose != forFrames && purpose != forBulk && purpose != forStream || n == 0 || n > maxAddress {
		return hello{}, fmt.Errorf("%w: its hello began with %q; run the same release on both nodes", ErrVersion, head)
	}
	address := make([]byte, n)
	_, err := io.ReadFull(r, address)
	return hello{purpose: purpose, address: string(address)}, err
}

func writeKeepAlive(w io.Writer) error {
	_, err := w.Write([]byte{keepAlive})
	return err
}

func readKeepAlive(r io.Reader) error {
	_, err := io.ReadFull(r, make([]byte, 1))
	return err
}

// writeFrame leaves any error in w, for Flush to return.
func writeFrame(w *bufio.Writer, frame []byte) {
	_, _ = w.Write(binary.LittleEndian.AppendUint32(w.AvailableBuffer(), uint32(len(frame))))
	_, _ = w.Write(frame)
}

// frameReader reads the frames of a peer that has proved the secret, and so takes
// its word for a length within the limit.
type frameReader struct {
	r     io.Reader
	limit uint32
	head  [4]byte
}

func (f *frameReader) next() ([]byte, error) {
	if _, err := io.ReadFull(f.r, f.head[:]); err != nil {
		return nil, err
	}
	n := binary.LittleEndian.Uint32(f.head[:])
	if n > f.limit {
		return nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", n, f.limit)
	}
	frame := make([]byte, n)
	if _, err := io.ReadFull(f.r, frame); err != nil {
		return nil, err
	}
	return frame, nil
}
