package cli

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The exit statuses, on which users' scripts rely.
const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
)

// usageError marks a mistake in the command line or the settings: running the
// same command again cannot succeed.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// usageErrorf returns an error that ends the process with status 2.
func usageErrorf(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

func exitStatus(err error) int {
	if _, ok := errors.AsType[usageError](err); ok {
		return exitUsage
	}
	return exitFailure
}

func printError(w io.Writer, err error) {
	fmt.Fprintf(w, "holdfast: %s\n", oneLine(err.Error()))
}

// oneLine makes text safe for an error, which may quote file names, topics and
// a broker's reason strings.
func oneLine(s string) string { return escapeControls(s, "") }

// escapeControls escapes whatever a terminal would act on, apart from the
// characters in keep, and bytes that are not UTF-8.
func escapeControls(s, keep string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, n := utf8.DecodeRuneInString(s)
		if r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Bidi_Control) && !strings.ContainsRune(keep, r) {
			quoted := strconv.Quote(s[:n])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteRune(r)
		}
		s = s[n:]
	}
	return b.String()
}
