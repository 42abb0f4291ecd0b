// Package launch runs a broker as a child process for measurements and tests,
// on a free loopback port and in a temporary directory of its own.
//
// Brokers may be started concurrently. Each [Broker] has one caller at a time,
// who must call [Broker.Stop].
package launch

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/client"
)

const (
	startTimeout = 20 * time.Second
	stopTimeout  = 20 * time.Second
	logTailBytes = 2048
)

// Recipe prepares a broker that keeps its files in dir and listens on address,
// and returns its command line.
type Recipe func(dir, address string) ([]string, error)

// Broker is a running broker.
type Broker struct {
	Address string
	PID     int
	Dir     string

	answers func(address string) bool
	cmd     *exec.Cmd
	exited  chan struct{}
}

// Start runs a broker and waits until it answers a CONNECT.
func Start(ctx context.Context, recipe Recipe) (*Broker, error) {
	return run(ctx, recipe, answersMQTT)
}

// StartTLS is Start for a broker that listens with TLS.
func StartTLS(ctx context.Context, recipe Recipe, config *tls.Config) (*Broker, error) {
	return run(ctx, recipe, func(address string) bool { return answersAt(client.Endpoint{Address: address, TLS: true}, config) })
}

func run(ctx context.Context, recipe Recipe, answers func(address string) bool) (*Broker, error) {
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	b, err := begin(recipe, address, answers)
	if err != nil {
		return nil, err
	}
	if err := b.await(ctx); err != nil {
		_ = b.Stop() // it would only repeat err
		return nil, err
	}
	return b, nil
}

// begin starts a broker, and does not wait for it.
func begin(recipe Recipe, address string, answers func(address string) bool) (*Broker, error) {
	dir, err := os.MkdirTemp("", "holdfast-bench-")
	if err != nil {
		return nil, err
	}
	b := &Broker{Address: address, Dir: dir, answers: answers}
	if err := b.start(recipe); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return b, nil
}

func (b *Broker) start(recipe Recipe) error {
	argv, err := recipe(b.Dir, b.Address)
	if err != nil {
		return err
	}
	if err := raiseFileLimit(); err != nil {
		return fmt.Errorf("raising the limit on open files: %w", err)
	}
	return b.spawn(argv)
}

func (b *Broker) spawn(argv []string) error {
	log, err := os.OpenFile(b.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, exited := exec.Command(argv[0], argv[1:]...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	b.cmd, b.exited, b.PID = cmd, exited, cmd.Process.Pid
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome
		close(exited)
	}()
	return nil
}

// Crash is kill -9 and a restart with the same command line. It returns the time
// from starting the new process to its answering a CONNECT.
func (b *Broker) Crash(ctx context.Context) (time.Duration, error) {
	if err := b.cmd.Process.Kill(); err != nil {
		return 0, fmt.Errorf("killing the broker: %w", err)
	}
	<-b.exited
	began := time.Now()
	if err := b.spawn(b.cmd.Args); err != nil {
		return 0, err
	}
	err := b.await(ctx)
	return time.Since(began), err
}

func (b *Broker) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		if b.answers(b.Address) {
			return nil
		}
		select {
		case <-b.exited:
			return b.Explain(fmt.Errorf("the broker did not start (%v)", b.cmd.ProcessState))
		case <-ctx.Done():
			return b.Explain(fmt.Errorf("the broker does not answer on %s: %w", b.Address, context.Cause(ctx)))
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// answersMQTT asks for more than an open port, which a broker may have before it is
// ready for clients or signals. A refusal is an answer too.
func answersMQTT(address string) bool { return answersAt(client.Endpoint{Address: address}, nil) }

func answersAt(e client.Endpoint, config *tls.Config) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	c, err := e.Dial(ctx, config)
	if err != nil {
		return false
	}
	defer c.Close()
	connect := packet.Connect{Version: packet.V311, ClientID: "launch", CleanStart: true, KeepAlive: 60}
	if err = c.SetDeadline(time.Now().Add(time.Second)); err == nil {
		_, err = c.Write(connect.Append(nil, packet.V311))
	}
	if err != nil {
		return false
	}
	p, _ := packet.NewReader(c, packet.V311).Read()
	_, ok := p.(*packet.Connack)
	return ok
}

// Stop ends the broker and removes its directory. It fails if the broker did
// not stop cleanly when asked.
func (b *Broker) Stop() error {
	_ = b.cmd.Process.Signal(syscall.SIGTERM) // whatever comes of it shows below
	select {
	case <-b.exited:
	case <-time.After(stopTimeout):
		_ = b.cmd.Process.Kill()
		<-b.exited
	}
	var err error
	if !b.cmd.ProcessState.Success() {
		err = b.Explain(fmt.Errorf("the broker did not stop cleanly (%v)", b.cmd.ProcessState))
	}
	return errors.Join(err, os.RemoveAll(b.Dir))
}

// Discard is Stop for a broker whose way of stopping is of no interest.
func (b *Broker) Discard() error {
	_ = b.cmd.Process.Kill() // it may have ended
	<-b.exited
	return os.RemoveAll(b.Dir)
}

// Explain adds the end of the broker's log to err.
func (b *Broker) Explain(err error) error {
	log, _ := os.ReadFile(b.logPath())
	if err == nil || len(log) == 0 {
		return err
	}
	tail := strings.TrimSpace(string(log[max(0, len(log)-logTailBytes):]))
	return fmt.Errorf("%w\nThe broker's log ends:\n%s", err, tail)
}

func (b *Broker) logPath() string { return filepath.Join(b.Dir, "log") }

func freeAddress() (string, error) {
	addresses, err := freeAddresses(1)
	if err != nil {
		return "", err
	}
	return addresses[0], nil
}

// freeAddresses holds each port until it has them all, so that they differ.
func freeAddresses(n int) ([]string, error) {
	addresses := make([]string, n)
	for i := range addresses {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		addresses[i] = l.Addr().String()
	}
	return addresses, nil
}
