package config

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The digit counts bound the arithmetic that a size can ask for.
var sizeSyntax = regexp.MustCompile(`^((?:\d{1,30}(?:\.\d{1,30})?|\.\d{1,30})(?:[eE][+-]?\d{1,2})?)[\s\pZ]*([A-Za-z]*)$`)

// sizeUnits is in descending order.
var sizeUnits = []struct {
	name  string
	bytes int64
}{
	{"Ei", 1 << 60}, {"E", 1e18}, {"Pi", 1 << 50}, {"P", 1e15},
	{"Ti", 1 << 40}, {"T", 1e12}, {"Gi", 1 << 30}, {"G", 1e9},
	{"Mi", 1 << 20}, {"M", 1e6}, {"Ki", 1 << 10}, {"k", 1e3},
	{"", 1},
}

// ParseSize reads a size as Kubernetes does: 1G is 10^9 bytes, 1Gi is 2^30, and
// 0.1Ki rounds up to a whole byte. It also takes any case, a final B and a
// space before the unit.
func ParseSize(text string) (Size, error) {
	m := sizeSyntax.FindStringSubmatch(strings.TrimSpace(text))
	if m == nil {
		return 0, fmt.Errorf("%s is not a size; write one like 4096, 512Mi or 1.5G", quote(text))
	}
	if m[2] == "m" {
		// Thousandths of a byte to Kubernetes, mebibytes to Docker and the JVM.
		return 0, fmt.Errorf("%s is ambiguous; write %sMi or %[2]sM", quote(text), m[1])
	}
	name := strings.TrimSuffix(strings.ToLower(m[2]), "b")
	for _, unit := range sizeUnits {
		if !strings.EqualFold(name, unit.name) {
			continue
		}
		n, _ := new(big.Rat).SetString(m[1]) // sizeSyntax admits only numbers
		n.Mul(n, big.NewRat(unit.bytes, 1))
		whole := new(big.Int).Quo(n.Num(), n.Denom())
		if !n.IsInt() {
			if unit.bytes == 1 {
				return 0, fmt.Errorf("%s is not a whole number of bytes; add a unit such as Mi", quote(text))
			}
			whole.Add(whole, big.NewInt(1))
		}
		if !whole.IsInt64() {
			return 0, fmt.Errorf("%s is too large; use less than 8Ei", quote(text))
		}
		return Size(whole.Int64()), nil
	}
	return 0, fmt.Errorf("%s has an unknown unit; use k, M, G, T or Ki, Mi, Gi, Ti", quote(text))
}

// String writes s in the largest unit that divides it, for [ParseSize] to read.
func (s Size) String() string {
	for _, unit := range sizeUnits {
		if s != 0 && int64(s)%unit.bytes == 0 {
			return strconv.FormatInt(int64(s)/unit.bytes, 10) + unit.name
		}
	}
	return "0"
}

var durationTerm = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)[\s\pZ]*(ns|us|µs|μs|ms|s|m|h|d)[\s\pZ]*`)

// ParseDuration reads a duration as [time.ParseDuration] does, with d for 24
// hours and optional spaces between the parts. It takes no sign.
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.TrimSpace(text)
	if rest == "0" {
		return 0, nil
	}
	if _, err := strconv.ParseUint(rest, 10, 64); err == nil {
		return 0, fmt.Errorf("%s has no unit; write %ss for seconds", quote(text), rest)
	}
	var total time.Duration
	for {
		m := durationTerm.FindStringSubmatch(rest)
		if m == nil {
			return 0, fmt.Errorf("%s is not a duration; write one like 500ms, 30s, 1h30m or 7d", quote(text))
		}
		unit, scale := m[2], time.Duration(1)
		if unit == "d" {
			unit, scale = "h", 24
		}
		term, err := time.ParseDuration(m[1] + unit)
		if err != nil || term > (math.MaxInt64-total)/scale {
			return 0, fmt.Errorf("%s is too long; use at most 106751d", quote(text))
		}
		total += term * scale
		if rest = rest[len(m[0]):]; rest == "" {
			return total, nil
		}
	}
}

// formatDuration writes whole seconds as such, the unit in which MQTT counts.
func formatDuration(d time.Duration) string {
	if d%time.Second == 0 {
		return strconv.FormatInt(int64(d/time.Second), 10) + "s"
	}
	return d.String()
}
