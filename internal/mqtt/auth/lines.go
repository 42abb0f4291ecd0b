package auth

import (
	"fmt"
	"strings"
	"unicode"
)

// maxFileSize holds the passwords of about two million users.
const maxFileSize = 256 << 20

const blanks = " \t"

// checkVisible refuses a name or a filter that is not what it seems in an editor.
func checkVisible(what, text string) error {
	unseen := func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }
	if strings.ContainsFunc(text, unicode.IsControl) || strings.TrimFunc(text, unseen) != text {
		return fmt.Errorf("the %s %.80q has a tab or an invisible character; type it again", what, text)
	}
	return nil
}
