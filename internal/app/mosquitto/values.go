package mosquitto

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A syntax checks a value, and returns it without a comment and in one spelling.
// Mosquitto is laxer: it reads 10k as 10, and skips words that it does not expect.
// No error repeats the value, which may be a password on the wrong line.
type syntax func(value string) (string, error)

var errNoValue = errors.New("no value; write one after a space")

// textValue is the rest of the line, in which # is no comment.
func textValue(value string) (string, error) {
	if value == "" {
		return "", errNoValue
	}
	return value, nil
}

// nameValue is a text in which something that looks like a comment is likely meant as one.
func nameValue(value string) (string, error) {
	if slices.ContainsFunc(strings.Fields(value), isComment) {
		return "", errors.New("the # and what follows are part of the value in Mosquitto; move the comment to a line of its own")
	}
	return textValue(value)
}

func pathValue(value string) (string, error) {
	if strings.HasPrefix(value, `"`) || strings.HasPrefix(value, "'") {
		return "", errors.New("quotes are part of the path in Mosquitto; remove them")
	}
	if strings.HasPrefix(value, "~") {
		return "", errors.New("only a shell expands ~; write the full path")
	}
	return nameValue(value)
}

func isComment(word string) bool { return word[0] == '#' }

// words returns those before any comment.
func words(value string) []string {
	all := strings.Fields(value)
	if i := slices.IndexFunc(all, isComment); i >= 0 {
		return all[:i]
	}
	return all
}

// upTo takes from one to n words.
func upTo(n int) syntax {
	return func(value string) (string, error) {
		all := words(value)
		if len(all) > n {
			return "", errors.New("too many words; remove the rest, or put # before a comment")
		}
		return textValue(strings.Join(all, " "))
	}
}

func oneOf(choices ...string) syntax {
	return func(value string) (string, error) {
		word, err := upTo(1)(value)
		if err == nil && !slices.Contains(choices, word) {
			err = fmt.Errorf("unknown value; use one of %s", strings.Join(choices, ", "))
		}
		return word, err
	}
}

func boolValue(value string) (string, error) {
	word, err := oneOf("true", "false", "1", "0")(value)
	return strconv.FormatBool(word == "true" || word == "1"), err
}

func between(low, high int) syntax {
	return func(value string) (string, error) {
		word, err := upTo(1)(value)
		if err != nil {
			return "", err
		}
		n, err := strconv.Atoi(word)
		if err != nil || n < low || n > high {
			return "", fmt.Errorf("write a whole number from %d to %d, with no unit", low, high)
		}
		return strconv.Itoa(n), nil
	}
}

var (
	portValue  = between(1, math.MaxUint16)
	shortValue = between(0, math.MaxUint16)
	limitValue = between(-1, math.MaxInt32) // below 1 is no limit
)

var expiryUnits = map[byte]int64{'h': 3600, 'd': 86400, 'w': 7 * 86400, 'm': 30 * 86400, 'y': 365 * 86400}

// expiryValue returns seconds. Its m is a month.
func expiryValue(value string) (string, error) {
	word, err := upTo(1)(value)
	if err != nil {
		return "", err
	}
	unit := expiryUnits[word[len(word)-1]]
	n, err := strconv.ParseInt(word[:len(word)-1], 10, 32)
	if err != nil || n < 1 || unit == 0 || n*unit > math.MaxInt32 {
		return "", errors.New("write a whole number and one of h, d, w, m (months) and y, like 14d, up to 68y")
	}
	return strconv.FormatInt(n*unit, 10), nil
}

// listenerValue is a port and perhaps a host, or 0 and the path of a socket.
func listenerValue(value string) (string, error) {
	value, err := upTo(2)(value)
	if err != nil {
		return "", err
	}
	port, host, _ := strings.Cut(value, " ")
	if port, err = shortValue(port); err != nil || port == "0" && host == "" {
		return "", errors.New("write a port from 1 to 65535, and then perhaps an address, like 1883 127.0.0.1")
	}
	return strings.TrimSpace(port + " " + host), nil
}

// These read values that have passed their syntax. A line that is not given is false or 0.

func (l line) isTrue() bool { return l.value == "true" }

func (l line) int() int {
	n, _ := strconv.Atoi(l.value)
	return n
}

func (l line) seconds() time.Duration { return time.Duration(l.int()) * time.Second }
