package main

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// A payload follows from its number, so checking it needs no record of what was
// sent. The number, which is little-endian, chooses a stretch of random bytes.
//
//	| number:8 | filler |
const (
	numberSize    = 8
	fillerOffsets = 4 << 20 // far enough apart to defeat a block's compression
	fillerStride  = 104_729
)

// series is numbered messages that go round robin to the topics NAME/0, NAME/1
// and so on. It is immutable.
type series struct {
	name         string
	topics, size int
	retain       bool
	random       []byte
}

func newSeries(name string, topics, size int) *series {
	s := &series{name: name, topics: topics, size: size, random: make([]byte, fillerOffsets+size)}
	rand.Read(s.random)
	return s
}

func (s *series) appendTopic(dst []byte, number int) []byte {
	return strconv.AppendInt(append(append(dst, s.name...), '/'), int64(number%s.topics), 10)
}

func (s *series) topic(number int) string { return string(s.appendTopic(nil, number)) }

// build makes p the message with that number, reusing its buffers.
func (s *series) build(p *packet.Publish, number int) {
	p.QoS, p.Retain, p.Topic = 1, s.retain, s.appendTopic(p.Topic[:0], number)
	p.Payload = binary.LittleEndian.AppendUint64(p.Payload[:0], uint64(number))
	p.Payload = append(p.Payload, s.random[uint64(number)*fillerStride%fillerOffsets:][:s.size-numberSize]...)
}

// compare says how a message differs from one that build made.
func compare(got, want *packet.Publish) error {
	number := binary.LittleEndian.Uint64(want.Payload)
	switch {
	case len(got.Payload) >= numberSize && binary.LittleEndian.Uint64(got.Payload) != number:
		return fmt.Errorf("message %d came where %d was due", binary.LittleEndian.Uint64(got.Payload), number)
	case got.QoS != want.QoS || !bytes.Equal(got.Topic, want.Topic) || !bytes.Equal(got.Payload, want.Payload):
		return fmt.Errorf("message %d came altered", number)
	}
	return nil
}
