// Package clusterpb is the schema of what nodes tell each other. The .proto files are its
// source, and make proto writes the files that end in .pb.go.
//
// Only what every message pays for is encoded by hand, each beside its sender: frames, Raft's
// messages, batches, facts and histories. A decoded message may hold any values, so whoever
// acts on one checks it first.
package clusterpb

import (
	"google.golang.org/protobuf/proto"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// maxEncoded bounds a message before it is decoded, which can multiply its size.
const maxEncoded = 256 << 10

// Append appends the encoding of a message.
func Append(dst []byte, m proto.Message) []byte {
	dst, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(dst, m)
	if err != nil {
		panic(err) // no field is required, and no text is validated
	}
	return dst
}

// Decode fills in a message, which keeps nothing of the bytes. Its error is [store.ErrMalformed].
func Decode(encoded []byte, m proto.Message) error {
	if len(encoded) > maxEncoded || proto.Unmarshal(encoded, m) != nil {
		return store.ErrMalformed
	}
	return nil
}
