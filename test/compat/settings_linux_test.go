package compat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/holdfast-mqtt/holdfast/internal/base/certtest"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// etcHoldfast returns a directory with the files that the documented settings name.
func etcHoldfast(t *testing.T) string {
	dir, ca := t.TempDir(), certtest.NewCA(t, "devices")
	cert := ca.Issue("broker")
	for name, target := range map[string]string{
		"broker.pem": cert.CertFile, "plant-7.pem": cert.CertFile, "plant-7.pem.crt": cert.CertFile,
		"broker.key": cert.KeyFile, "plant-7.key": cert.KeyFile, "plant-7.pem.key": cert.KeyFile,
		"devices-ca.pem": ca.File, "devices.crl": ca.Revoke(),
	} {
		rig.Must(t, os.Symlink(target, filepath.Join(dir, name)))
	}
	hash, err := auth.HashPBKDF2([]byte("secret"), 101)
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(filepath.Join(dir, "passwords"), []byte("alice:"+hash+"\n"), 0o600))
	rig.Must(t, os.WriteFile(filepath.Join(dir, "hq.password"), []byte("secret\n"), 0o600))
	return dir
}

// The files name fixed ports and other hosts, so they run where there is only loopback.
func TestDocumentedSettingsStart(t *testing.T) {
	rig.Isolate(t, rig.Binary, func(binary string) {
		samples, err := filepath.Glob("testdata/*/settings.txtar")
		if rig.Must(t, err); len(samples) == 0 {
			t.Fatal("there is no sample of settings")
		}
		etc := etcHoldfast(t)
		for _, sample := range samples {
			archive, err := txtar.ParseFile(sample)
			rig.Must(t, err)
			for _, file := range archive.Files {
				t.Run(sample+"/"+file.Name, func(t *testing.T) {
					path, text := filepath.Join(t.TempDir(), file.Name), strings.ReplaceAll(string(file.Data), "/etc/holdfast", etc)
					rig.Must(t, os.WriteFile(path, []byte(text), 0o600))
					argv, started := []string{binary, "serve", "--config", path, "--data-dir", t.TempDir()}, "msg=ready"
					if strings.Contains(text, ":7883") {
						argv, started = append(argv, "--set", "cluster.listen=127.0.0.1:7883"), "msg=started"
					}
					p := rig.Run(t, argv...)
					rig.Await(t, "the start", func() bool { return strings.Contains(p.Output(), started) || p.Exited() })
					if p.Exited() {
						t.Fatalf("it is refused:\n%s", p.Output())
					}
					p.Kill()
				})
			}
		}
	})
}
