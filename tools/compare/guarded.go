package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
	"github.com/holdfast-mqtt/holdfast/internal/base/certtest"
	"github.com/holdfast-mqtt/holdfast/internal/front/client"
)

// scratch lends certtest a directory, and stops the program if it cannot be written.
type scratch string

func (s scratch) TempDir() string { return string(s) }

func (s scratch) Fatal(args ...any) {
	fmt.Fprintln(os.Stderr, "compare:", fmt.Sprint(args...))
	os.RemoveAll(string(s))
	os.Exit(1)
}

// guards are the files that set up TLS and access control.
type guards struct {
	cert            certtest.Cert
	trust           *tls.Config
	caFile, aclFile string
}

func newGuards(dir string) (g guards, err error) {
	ca := certtest.NewCA(scratch(dir), "compare")
	g.cert, g.caFile, g.aclFile = ca.Issue("localhost"), ca.File, filepath.Join(dir, "acl")
	if g.trust, err = (client.TLSOptions{CAFile: ca.File}).Config(); err != nil {
		return g, err
	}
	return g, os.WriteFile(g.aclFile, []byte(aclText()), 0o600)
}

// verifyCipher checks that a broker does the same work for TLS as the others.
func (g guards) verifyCipher(ctx context.Context, c *launch.Cluster) error {
	conn, err := (&tls.Dialer{Config: g.trust}).DialContext(ctx, "tcp", c.Nodes[0].Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if suite := conn.(*tls.Conn).ConnectionState().CipherSuite; suite != tls.TLS_AES_128_GCM_SHA256 {
		return fmt.Errorf("it chose %s, not TLS 1.3 with AES-128-GCM", tls.CipherSuiteName(suite))
	}
	return nil
}

const (
	aclUser  = "load"
	aclUsers = 1000 // others in the file
)

// aclText has the load's user pass denials and other grants before the one that matches.
func aclText() string {
	var b strings.Builder
	b.WriteString("pattern readwrite devices/%c/#\npattern read users/%u/#\npattern deny users/%u/secret\n")
	for i := range aclUsers {
		fmt.Fprintf(&b, "user device%d\ntopic write site/%[1]d/#\ntopic read commands/%[1]d/+\n", i)
	}
	b.WriteString("user " + aclUser + "\ntopic deny +/secret/#\ntopic deny secret\n")
	for i := range 10 {
		fmt.Fprintf(&b, "topic read site/%d/#\n", i)
	}
	b.WriteString("topic readwrite +/#\n")
	return b.String()
}

func verifyACL(ctx context.Context, binary string, c *launch.Cluster) error {
	out, _ := exec.CommandContext(ctx, binary, "pub", "-L", "mqtt://"+aclUser+"@"+c.Nodes[0].Address+"/secret", "-V", "5", "-q", "1", "-n").CombinedOutput()
	if !bytes.Contains(bytes.ToLower(out), []byte("not authorized")) {
		return errors.New("the ACL is not in force: a denied topic was not refused")
	}
	return nil
}
