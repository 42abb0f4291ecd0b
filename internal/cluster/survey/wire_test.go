package survey

import (
	"bufio"
	"bytes"
	"errors"
	"flag"
	"hash/crc32"
	"io"
	"net"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/peer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

var update = flag.Bool("update", false, "write the golden sample")

// fill gives every field within a value another one, so that a field which is left out of the
// schema, or is swapped for another, shows. A field that is added changes none of the others.
func fill(v reflect.Value, path string) {
	n := crc32.ChecksumIEEE([]byte(path))
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.UnixMilli(int64(n)).UTC()))
	case strings.HasSuffix(path, "Chunk.Shard"), strings.HasSuffix(path, "Held.Shards[]"):
		v.SetInt(1 + int64(n%(shard.Count-1)))
	case v.CanInt():
		v.SetInt(int64(n>>1) | 1)
	case v.CanUint():
		v.SetUint(uint64(n) | 1)
	case v.CanFloat():
		v.SetFloat(float64(n) + 0.5)
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.Kind() == reflect.String:
		v.SetString(path + "\xff")
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), path)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), path+"[]")
	case v.Kind() == reflect.Map:
		value := reflect.New(v.Type().Elem()).Elem()
		fill(value, path+"[]")
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf(path), value)
	default:
		for i := range v.NumField() {
			fill(v.Field(i), path+"."+v.Type().Field(i).Name)
		}
	}
}

func filled[T any]() (v T) {
	fill(reflect.ValueOf(&v).Elem(), "")
	return v
}

func encoded(t testing.TB, p part) []byte {
	var b bytes.Buffer
	if err := writePart(&b, p); err != nil {
		t.Fatal(err)
	}
	return b.Bytes()
}

func decoded(encoded []byte) (part, error) {
	return readPart(bufio.NewReader(bytes.NewReader(encoded)))
}

// A field that is added to package inspect needs a place in survey.proto, encode.go and decode.go.
func TestEveryFieldCrosses(t *testing.T) {
	if got, err := decoded(encoded(t, filled[part]())); err != nil || !reflect.DeepEqual(got, filled[part]()) {
		t.Errorf("a part arrives as\n%+v\nwant\n%+v\n%v", got, filled[part](), err)
	}
	if got, err := readRequest(clusterpb.Append(nil, encodeRequest(filled[request]()))); err != nil || got != filled[request]() {
		t.Errorf("a request arrives as %+v: %v", got, err)
	}
}

// Every field of the sample must still have its number and its type, whatever has been added since.
func TestGolden(t *testing.T) {
	for name, now := range map[string]proto.Message{"request": encodeRequest(filled[request]()), "part": encodePart(filled[part]())} {
		path := "testdata/" + name + "-v1.bin"
		if *update {
			if err := os.WriteFile(path, clusterpb.Append(nil, now), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		golden, err := os.ReadFile(path)
		then := now.ProtoReflect().New()
		if err := errors.Join(err, proto.Unmarshal(golden, then.Interface())); err != nil {
			t.Fatal(err)
		}
		expectKept(t, then, now.ProtoReflect())
	}
}

func expectKept(t *testing.T, then, now protoreflect.Message) {
	if len(then.GetUnknown()) > 0 {
		t.Errorf("%s has lost a field", then.Descriptor().Name())
	}
	then.Range(func(field protoreflect.FieldDescriptor, was protoreflect.Value) bool {
		switch is := now.Get(field); {
		case field.IsList() && field.Message() != nil:
			expectKept(t, was.List().Get(0).Message(), is.List().Get(0).Message())
		case !field.IsMap() && field.Message() != nil:
			expectKept(t, was.Message(), is.Message())
		case !was.Equal(is):
			t.Errorf("%s reads as %v, want %v", field.FullName(), was, is)
		}
		return true
	})
}

func TestAShardThatIsNoneIsRefused(t *testing.T) {
	for _, p := range []part{{Chunk: &shard.Chunk{Shard: shard.Count}}, {Held: &shard.Share{Shards: []int{0, shard.Count}}}} {
		if _, err := decoded(encoded(t, p)); err == nil {
			t.Errorf("%+v is accepted", p)
		}
	}
}

func FuzzPart(f *testing.F) {
	f.Add(clusterpb.Append(nil, encodePart(filled[part]())))
	f.Add(clusterpb.Append(nil, encodeRequest(filled[request]())))
	f.Fuzz(func(t *testing.T, message []byte) {
		if req, err := readRequest(message); err == nil && req.Limit < 0 {
			t.Errorf("the limit is %d", req.Limit)
		}
		first, err := decoded(store.AppendBytes(nil, message))
		if err != nil {
			return
		}
		if _, err := decoded(encoded(t, first)); err != nil {
			t.Errorf("%+v cannot be read back: %v", first, err)
		}
	})
}

func TestWhatIsNotUnderstoodIsRefused(t *testing.T) {
	onCluster(t, func(t *testing.T, c *cluster) {
		for path, want := range map[string]string{"/survey/2": `version "2" is not the 1`, "/survey/1": "400 Bad Request"} {
			conn, err := c.dial(t.Context(), "b:1")
			if err != nil {
				t.Fatal(err)
			}
			_, _ = io.WriteString(conn, "POST "+path+" HTTP/1.0\r\nContent-Length: 4\r\n\r\njunk")
			if reply, _ := io.ReadAll(conn); !strings.Contains(string(reply), want) {
				t.Errorf("%s got %q", path, reply)
			}
		}
		if _, err := c.ask(t.Context(), Peer{"b", "b:1"}, request{Op: "dance"}, nil); err == nil || !strings.Contains(err.Error(), "upgrade it") {
			t.Errorf("an unknown request got %v", err)
		}
	})
}

func TestOverPeerStreams(t *testing.T) {
	var meshes [2]*peer.Mesh
	for i := range meshes {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		if meshes[i], err = peer.New(l, peer.Options{Address: l.Addr().String(), Secret: "s", Receive: func(string, []byte) {}}); err != nil {
			t.Fatal(err)
		}
		defer meshes[i].Close()
	}
	owner, streams := newNode(), meshes[1].Streams()
	owner.put("x", 20_000, true)
	defer Serve(streams, owner, nil).Close()
	b := New("a", newNode(), func() ([]Peer, error) { return []Peer{{"b", streams.Addr().String()}}, nil }, meshes[0].DialStream)
	for limit, want := range map[int64]int64{10: 10, 30_000: 20_000} {
		var seen int64
		err := b.Browse(t.Context(), "x", 0, func(m *inspect.Message) bool {
			seen++
			return m.Position == seen-1 && seen < limit
		})
		if err != nil || seen != want {
			t.Errorf("saw %d messages, want %d: %v", seen, want, err)
		}
	}
}
