package main

import (
	"bufio"
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/tools/internal/wire"
)

func TestReceiveFindsFaults(t *testing.T) {
	const altered = -1 // stands for message 3, with a bit flipped
	s := newSeries("s", 2, smallPayload)
	for name, c := range map[string]struct {
		numbers []int
		want    string
	}{
		"none":      {[]int{1, 3, 5}, ""},
		"lost":      {[]int{1, 5}, "message 5 came where 3 was due"},
		"cut short": {[]int{1, 3}, "after 2 of 3 messages on s/1"},
		"repeated":  {[]int{1, 1, 3, 5}, "message 1 came where 3 was due"},
		"misrouted": {[]int{1, 2, 3, 5}, "message 2 came where 3 was due"},
		"altered":   {[]int{1, altered, 5}, "message 3 came altered"},
		"one more":  {[]int{1, 3, 5, 5}, "after the last message"},
	} {
		t.Run(name, func(t *testing.T) {
			var stream []byte
			for _, number := range c.numbers {
				p := packet.Publish{ID: 1}
				if number == altered {
					s.build(&p, 3)
					p.Payload[smallPayload-1] ^= 1
				} else {
					s.build(&p, number)
				}
				stream = p.Append(stream, packet.V5)
			}
			stream = (&packet.Ping{Type: packet.PINGRESP}).Append(stream, packet.V5)
			sub := client{Conn: &wire.Conn{In: packet.NewReader(bytes.NewReader(stream), packet.V5), Out: bufio.NewWriter(io.Discard)}}
			if err := sub.receive(s, 1, 3); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got error %v, want %q", err, c.want)
			}
		})
	}
}
