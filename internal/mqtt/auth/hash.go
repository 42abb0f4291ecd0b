package auth

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/argon2"
)

// A hash is the second field of a password file, in one of Mosquitto's formats:
//
//	$6$salt$sum                                SHA-512 of the password and the salt
//	$7$iterations$salt$sum                     PBKDF2-HMAC-SHA512
//	$argon2id$v=19$m=KiB,t=passes,p=lanes$salt$sum
//
// Salts and sums are base64, which Argon2 leaves unpadded. Hashes are comparable.
type hash struct {
	scheme     string
	iterations int
	memory     int // KiB
	lanes      int
	salt, sum  string
}

const (
	schemeSHA512 = "6"
	schemePBKDF2 = "7"
	schemeArgon2 = "argon2id"
)

// MaxIterations is the most rounds of PBKDF2 that a password file may ask for.
const MaxIterations = 5_000_000

// The like for Argon2. A check cannot be interrupted, so each must end in seconds.
const (
	maxArgonMemory = 256 << 10
	maxArgonPasses = 16
	maxArgonLanes  = 16
)

const argonCosts = "m=%d,t=%d,p=%d"

// No error quotes the field, which may be a password.
var (
	errNotHash     = errors.New("the password is not a hash that starts with $6$, $7$ or $argon2id$; set it with holdfast passwd")
	errDamagedHash = errors.New("the hash is damaged or cut short; set the password again with holdfast passwd")
)

func parseHash(text string) (h hash, err error) {
	fields := strings.SplitN(text, "$", 7)
	if len(fields) < 3 || fields[0] != "" {
		return h, errNotHash
	}
	h.scheme, h.lanes = fields[1], 1
	var ok bool
	switch h.scheme {
	case schemeSHA512:
		ok = len(fields) == 4
	case schemePBKDF2:
		h.iterations, err = strconv.Atoi(fields[2])
		ok = len(fields) == 5 && err == nil && h.iterations > 0
	case schemeArgon2:
		ok = len(fields) == 6 && fields[2] == "v=19" && h.parseArgonCosts(fields[3])
	default:
		return h, errNotHash
	}
	salt, saltErr := h.encoding().DecodeString(fields[len(fields)-2])
	sum, sumErr := h.encoding().DecodeString(fields[len(fields)-1])
	h.salt, h.sum = string(salt), string(sum)
	argon := h.scheme == schemeArgon2
	switch {
	case !ok, saltErr != nil, sumErr != nil, len(salt) < 8, len(sum) < 16, !argon && len(sum) != sha512.Size:
		return h, errDamagedHash
	case h.iterations > MaxIterations,
		argon && (h.memory > maxArgonMemory || h.iterations > maxArgonPasses || h.lanes > maxArgonLanes):
		return h, fmt.Errorf("the hash costs too much to check; use at most %d iterations, or for Argon2 "+argonCosts,
			MaxIterations, maxArgonMemory, maxArgonPasses, maxArgonLanes)
	}
	return h, nil
}

func (h *hash) parseArgonCosts(text string) bool {
	_, err := fmt.Sscanf(text, argonCosts, &h.memory, &h.iterations, &h.lanes)
	return err == nil && text == fmt.Sprintf(argonCosts, h.memory, h.iterations, h.lanes) &&
		h.iterations > 0 && h.lanes > 0 && h.memory/8 >= h.lanes
}

func (h hash) encoding() *base64.Encoding {
	if h.scheme == schemeArgon2 {
		return base64.RawStdEncoding
	}
	return base64.StdEncoding
}

func (h hash) encode() string {
	fields := []string{"", h.scheme}
	switch h.scheme {
	case schemePBKDF2:
		fields = append(fields, strconv.Itoa(h.iterations))
	case schemeArgon2:
		fields = append(fields, "v=19", fmt.Sprintf(argonCosts, h.memory, h.iterations, h.lanes))
	}
	return strings.Join(append(fields, h.encoding().EncodeToString([]byte(h.salt)), h.encoding().EncodeToString([]byte(h.sum))), "$")
}

// derive fails only where FIPS 140 is enforced.
func (h hash) derive(password []byte, size int) ([]byte, error) {
	salt := []byte(h.salt)
	switch h.scheme {
	case schemePBKDF2:
		return pbkdf2.Key(sha512.New, string(password), salt, h.iterations, size)
	case schemeArgon2:
		return argon2.IDKey(password, salt, uint32(h.iterations), uint32(h.memory), uint8(h.lanes), uint32(size)), nil
	}
	sum := sha512.Sum512(slices.Concat(password, salt))
	return sum[:], nil
}

func (h hash) matches(password []byte) bool {
	sum, err := h.derive(password, len(h.sum))
	return err == nil && subtle.ConstantTimeCompare(sum, []byte(h.sum)) == 1
}

// HashPBKDF2 returns a password's hash in the format that Mosquitto 2 reads.
func HashPBKDF2(password []byte, iterations int) (string, error) {
	return hash{scheme: schemePBKDF2, iterations: iterations}.of(password, 12) // 2.0 takes no other salt
}

// HashArgon2 returns a password's Argon2id hash, at the costs that Mosquitto 2.1 uses.
func HashArgon2(password []byte) (string, error) {
	return hash{scheme: schemeArgon2, memory: 46 << 10, iterations: 1, lanes: 1}.of(password, 16)
}

func (h hash) of(password []byte, saltSize int) (string, error) {
	salt := make([]byte, saltSize)
	rand.Read(salt)
	h.salt = string(salt)
	sum, err := h.derive(password, sha512.Size)
	h.sum = string(sum)
	return h.encode(), err
}
