//go:build !unix

package launch

func raiseFileLimit() error { return nil }
