package listen

import (
	"encoding/asn1"
	"fmt"
	"slices"
	"strings"
)

// Mosquitto takes a user name from a certificate's subject by way of OpenSSL, which
// differs from crypto/x509 in what it picks and how it writes it. An ACL file that came
// from there means the same only under the very same names.

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// attributeSET is a relative distinguished name. Its suffix is for package asn1.
type attributeSET []attribute

// parseSubject returns nothing for one that is malformed.
func parseSubject(der []byte) []attributeSET {
	var subject []attributeSET
	if _, err := asn1.Unmarshal(der, &subject); err != nil {
		return nil
	}
	return subject
}

// firstCommonName returns its bytes as they are, whatever their kind of string.
func firstCommonName(der []byte) string {
	for _, a := range slices.Concat(parseSubject(der)...) {
		if attributeName(a.Type) == "CN" {
			return string(a.Value.Bytes)
		}
	}
	return ""
}

// opensslSubject writes a subject as `openssl x509 -subject -nameopt RFC2253` does.
func opensslSubject(der []byte) string {
	var names []string
	for _, set := range slices.Backward(parseSubject(der)) {
		var parts []string
		for _, a := range slices.Backward(set) {
			parts = append(parts, a.String())
		}
		if len(parts) > 0 {
			names = append(names, strings.Join(parts, "+"))
		}
	}
	return strings.Join(names, ",")
}

func (a attribute) String() string {
	name := attributeName(a.Type)
	if name == "" {
		return fmt.Sprintf("%v=#%X", a.Type, a.Value.FullBytes)
	}
	text, ok := textOf(a.Value)
	if !ok {
		return fmt.Sprintf("%s=#%X", name, a.Value.FullBytes)
	}
	return name + "=" + escapeValue(text)
}

const tagUniversalString = 28

// textOf returns a value in UTF-8, if it is a string.
func textOf(value asn1.RawValue) (_ string, ok bool) {
	var width int // of a character
	switch value.Tag {
	case asn1.TagUTF8String:
		return string(value.Bytes), true
	case asn1.TagPrintableString, asn1.TagIA5String, asn1.TagNumericString, asn1.TagT61String:
		width = 1
	case asn1.TagBMPString:
		width = 2
	case tagUniversalString:
		width = 4
	default:
		return "", false
	}
	var text strings.Builder
	for character := range slices.Chunk(value.Bytes, width) {
		var r rune
		for _, b := range character {
			r = r<<8 | rune(b)
		}
		text.WriteRune(r)
	}
	return text.String(), true
}

// escapeValue follows RFC 2253, and also writes all but printable ASCII in hexadecimal.
func escapeValue(text string) string {
	var escaped strings.Builder
	for i, b := range []byte(text) {
		last := i == len(text)-1
		first := i == 0 && !last // to OpenSSL, an only character is the last and not the first
		switch {
		case b < ' ' || b > '~':
			fmt.Fprintf(&escaped, `\%02X`, b)
		case strings.IndexByte(`,+"\<>;`, b) >= 0, b == '#' && first, b == ' ' && (first || last):
			escaped.Write([]byte{'\\', b})
		default:
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}
