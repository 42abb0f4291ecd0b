package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
)

// The values of --hash, as mosquitto_passwd spells them.
const (
	hashPBKDF2 = "sha512-pbkdf2"
	hashArgon2 = "argon2id"
)

// The rounds of PBKDF2, unless --iterations says.
const (
	// chosenRounds is OWASP's figure for SHA-512. A password that a person chose has little
	// but this between it and whoever has the file.
	chosenRounds = 210_000
	// generatedRounds lets a fleet log in quickly. A long random password needs no more.
	generatedRounds = 1000
	// shortestGenerated is the length below which even a random password can be guessed.
	shortestGenerated = 12
)

type passwdFlags struct {
	remove     bool
	scheme     string
	iterations int
}

func newPasswdCommand() *cobra.Command {
	var f passwdFlags
	cmd := &cobra.Command{
		Use:   "passwd FILE USER",
		Short: "Add, change or delete a user in a password file",
		Long: `Add, change or delete a user in a password file, which is created if need be.

The password is asked for, or read from standard input if that is not a terminal.
One that is typed, or has under 12 characters, gets 210000 rounds of PBKDF2. Any
other is taken to be random, and gets 1000, so that a fleet can log in quickly.
Mosquitto reads the file too. Send the broker SIGHUP to have it take effect.`,
		Example: `  holdfast passwd passwords alice
  holdfast passwd passwords sensor-17 < secret.txt
  holdfast passwd passwords alice --delete`,
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) < 2 || args[0] == "":
				return errors.New("a file and a user are needed")
			case len(args) > 2: // not quoted, since it is likely a password
				return errors.New("too many arguments; give the password at the prompt or on standard input")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if f.remove {
				return auth.DeleteUser(args[0], args[1])
			}
			return f.setPassword(cmd, args[0], args[1])
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&f.remove, "delete", "D", false, "delete the user")
	flags.StringVar(&f.scheme, "hash", hashPBKDF2, "hash with `SCHEME`: "+hashPBKDF2+", or "+hashArgon2+", which Mosquitto 2.0 cannot read")
	flags.IntVar(&f.iterations, "iterations", 0, "run `N` rounds of PBKDF2; more slow down guessing and logins alike")
	completeFlag(cmd, "hash", hashPBKDF2, hashArgon2)
	cmd.MarkFlagsMutuallyExclusive("delete", "hash")
	cmd.MarkFlagsMutuallyExclusive("delete", "iterations")
	return cmd
}

func (f passwdFlags) setPassword(cmd *cobra.Command, file, user string) error {
	roundsGiven := cmd.Flags().Changed("iterations")
	switch {
	case f.scheme != hashPBKDF2 && f.scheme != hashArgon2:
		return usageErrorf("unknown --hash %q; use %s or %s", f.scheme, hashPBKDF2, hashArgon2)
	case roundsGiven && (f.iterations < 1 || f.iterations > auth.MaxIterations):
		return usageErrorf("--iterations %d is out of range; use 1 to %d", f.iterations, auth.MaxIterations)
	case f.scheme == hashArgon2 && roundsGiven:
		return usageErrorf("--iterations is for %s; leave it out", hashPBKDF2)
	}
	if err := auth.CheckUser(user); err != nil {
		return usageError{err}
	}
	password, typed, err := readNewPassword(cmd)
	switch {
	case err != nil:
		return err
	case len(password) == 0:
		return usageErrorf("the password is empty; type one, or give it on standard input")
	case len(password) > math.MaxUint16, bytes.ContainsAny(password, "\x00\r\n"):
		return usageErrorf("the password must be one line of text, of at most %d bytes", math.MaxUint16)
	}
	hashed, err := f.hash(password, typed)
	if err != nil {
		return err
	}
	return auth.SetPassword(file, user, hashed)
}

func (f passwdFlags) hash(password []byte, typed bool) (string, error) {
	switch {
	case f.scheme == hashArgon2:
		return auth.HashArgon2(password)
	case f.iterations > 0:
		return auth.HashPBKDF2(password, f.iterations)
	case typed || utf8.RuneCount(password) < shortestGenerated:
		return auth.HashPBKDF2(password, chosenRounds)
	}
	return auth.HashPBKDF2(password, generatedRounds)
}

func readNewPassword(cmd *cobra.Command) (password []byte, typed bool, err error) {
	in, ok := cmd.InOrStdin().(*os.File)
	if !ok || !term.IsTerminal(int(in.Fd())) {
		text, err := textfile.Read(cmd.InOrStdin(), 2*math.MaxUint16)
		if err != nil {
			return nil, false, fmt.Errorf("cannot read the password: %w; give only the password, of up to 65535 bytes", err)
		}
		return []byte(strings.TrimRight(text, "\r\n")), false, nil
	}
	password, err = askUnseen(cmd.ErrOrStderr(), int(in.Fd()), "Password: ")
	if err != nil {
		return nil, true, err
	}
	again, err := askUnseen(cmd.ErrOrStderr(), int(in.Fd()), "Again: ")
	if err == nil && !bytes.Equal(password, again) {
		err = errors.New("the passwords differ; nothing was changed")
	}
	return password, true, err
}

// askUnseen reads a line without echo, and turns echo back on even after Ctrl-C.
func askUnseen(out io.Writer, terminal int, prompt string) ([]byte, error) {
	before, err := term.GetState(terminal)
	if err != nil {
		return nil, err
	}
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(interrupts)
	fmt.Fprint(out, prompt)
	defer fmt.Fprintln(out)

	var line []byte
	read := make(chan error, 1)
	go func() {
		var err error
		line, err = term.ReadPassword(terminal)
		read <- err
	}()
	select {
	case err := <-read:
		return line, err
	case <-interrupts:
		_ = term.Restore(terminal, before) // there is nothing else to try
		return nil, errors.New("interrupted; nothing was changed")
	}
}
