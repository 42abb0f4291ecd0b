package peer

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"errors"
	"os"
	"reflect"
	"testing"
)

// opening is what a dialler sends, without the TLS around it.
type opening struct {
	hello
	frames [][]byte
}

func (o opening) encode() []byte {
	var b bytes.Buffer
	w := bufio.NewWriter(&b)
	err := errors.Join(writeGreeting(w), o.write(w))
	for _, frame := range o.frames {
		writeFrame(w, frame)
	}
	return must(&b, errors.Join(err, w.Flush())).Bytes()
}

const testLimit = 1000

func decode(data []byte) (o opening, err error) {
	r := bytes.NewReader(data)
	if err = readGreeting(r); err != nil {
		return o, err
	}
	if o.hello, err = readHello(r); err != nil {
		return o, err
	}
	for frames := (frameReader{r: r, limit: testLimit}); ; {
		frame, end := frames.next()
		if end != nil {
			return o, err
		}
		o.frames = append(o.frames, frame)
	}
}

var sample = opening{hello{forFrames, "node-1:7883"}, [][]byte{[]byte("first"), {}, {0, 0xff}}}

func TestGolden(t *testing.T) {
	golden := must(os.ReadFile("testdata/link-v2.bin"))
	if got := sample.encode(); !bytes.Equal(got, golden) {
		t.Errorf("wrote %q, want %q", got, golden)
	}
	if got, err := decode(golden); err != nil || !reflect.DeepEqual(got, sample) {
		t.Errorf("read %+v, %v", got, err)
	}
	// OpenSSL derives the same.
	const key = "98062ba1e1b2144af1301428511cc7cad102be3bb7a62580c189392fcfc88234"
	if got := hex.EncodeToString(publicKey(must(configFor(secret)))); got != key {
		t.Errorf("the secret gives key %s, want %s", got, key)
	}
}

func FuzzLink(f *testing.F) {
	f.Add(sample.encode())
	f.Add(opening{sample.hello, [][]byte{make([]byte, testLimit+1)}}.encode())
	f.Add(append(sample.encode(), 9, 0, 0, 0, 1))
	f.Fuzz(func(t *testing.T, data []byte) {
		o, err := decode(data)
		if err != nil {
			return
		}
		if !bytes.HasPrefix(data, o.encode()) {
			t.Fatalf("%q was read as %+v", data, o)
		}
		for _, frame := range o.frames {
			if len(frame) > testLimit {
				t.Fatalf("a frame of %d bytes passed", len(frame))
			}
		}
	})
}
