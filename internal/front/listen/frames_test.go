package listen

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
)

// masked returns a client's frame with that first byte.
func masked(first byte, payload string) string {
	frame := appendFrame(nil, 0, []byte(payload))
	frame = append(frame[:len(frame)-len(payload)], 1, 2, 4, 8)
	frame[0], frame[1] = first, frame[1]|maskedBit
	for i := range len(payload) {
		frame = append(frame, payload[i]^1<<(i%4))
	}
	return string(frame)
}

func decodeBy(size int, input string) (stream, pings string, err error) {
	var f frames
	var all bytes.Buffer
	for chunk := range slices.Chunk([]byte(input), size) {
		part, err := f.decode(chunk, func(p []byte) { pings += "<" + string(p) + ">" })
		if all.Write(part); err != nil {
			return all.String(), pings, err
		}
	}
	return all.String(), pings, nil
}

var long = strings.Repeat("0123456", 10_000)

var frameCases = []struct {
	name, input, stream, pings string
	closeCode                  uint16
}{
	{"RFC 6455 section 5.7, as binary", "\x82\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58", "Hello", "", 0},
	{"each length", masked(0x82, "") + masked(0x82, long[:126]) + masked(0x82, long), long[:126] + long, "", 0},
	{"controls among fragments", masked(0x02, "a") + masked(0x89, "hi") + masked(0x00, "b") + masked(0x8a, "x") + masked(0x89, "") + masked(0x80, "c"), "abc", "<hi><>", 0},
	{"close", masked(0x82, "a") + masked(0x88, "") + masked(0x82, "b"), "a", "", closeNormal},
	{"text", masked(0x82, "a") + masked(0x81, "b"), "a", "", closeUnsupportedData},
	{"no mask", "\x82\x01a", "", "", closeProtocolError},
	{"compressed", masked(0xc2, "a"), "", "", closeProtocolError},
	{"unknown opcode", masked(0x83, "a"), "", "", closeProtocolError},
	{"stray fragment", masked(0x80, "a"), "", "", closeProtocolError},
	{"message within a message", masked(0x02, "a") + masked(0x82, "b"), "a", "", closeProtocolError},
	{"long ping", masked(0x89, long[:126]), "", "", closeProtocolError},
	{"ping in fragments", masked(0x09, "a"), "", "", closeProtocolError},
	{"negative length", "\x82\xff\x80\x00\x00\x00\x00\x00\x00\x00mask", "", "", closeProtocolError},
	{"endless", "\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xff\x00\x00\x00\x00abc", "abc", "", 0},
}

func TestFrames(t *testing.T) {
	for _, c := range frameCases {
		for _, size := range []int{1, 3, 11, 1 << 20} {
			stream, pings, err := decodeBy(size, c.input)
			breach, _ := errors.AsType[frameError](err)
			if errors.Is(err, io.EOF) {
				breach.code = closeNormal
			}
			if stream != c.stream || pings != c.pings || breach.code != c.closeCode {
				t.Errorf("%s, by %d bytes: got %.20q, pings %q, %v", c.name, size, stream, pings, err)
			}
		}
	}
}

// FuzzFrames checks that it does not matter how the bytes arrive.
func FuzzFrames(f *testing.F) {
	for _, c := range frameCases {
		f.Add(c.input[:min(len(c.input), 200)], byte(2))
	}
	f.Fuzz(func(t *testing.T, input string, size byte) {
		stream, pings, err := decodeBy(len(input)+1, input)
		stream2, pings2, err2 := decodeBy(int(size)+1, input)
		if stream != stream2 || pings != pings2 || !errors.Is(err, err2) {
			t.Errorf("%q, %q, %v at once, but %q, %q, %v in parts", stream, pings, err, stream2, pings2, err2)
		}
	})
}
