//go:build linux && kubernetes

package deploy

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/certtest"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// The definition of a ServiceMonitor is taken from this module.
const operator = "github.com/prometheus-operator/prometheus-operator@v0.85.0"

// apiServer is Kubernetes without controllers or nodes: it validates and stores.
type apiServer struct {
	t          *testing.T
	web        http.Client
	kubeconfig string
}

func startAPIServer(t *testing.T) *apiServer {
	dir, ca := t.TempDir(), certtest.NewCA(t, "kubernetes")
	cert, roots := ca.Issue("apiserver"), x509.NewCertPool()
	roots.AddCert(ca.Certificate)
	s := &apiServer{t: t, web: http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}}
	s.kubeconfig = write(t, dir+"/kubeconfig", `
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: `+ca.CertFile+`}}]
users: [{name: test, user: {token: sesame}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test`)

	rig.Run(t, "etcd", "--data-dir", dir+"/etcd")
	server := rig.Run(t, "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/16",
		"--tls-cert-file", cert.CertFile, "--tls-private-key-file", cert.KeyFile,
		"--token-auth-file", write(t, dir+"/tokens", "sesame,test,1,system:masters\n"), "--disable-admission-plugins=ServiceAccount",
		"--service-account-issuer=https://localhost", "--service-account-key-file", cert.CertFile, "--service-account-signing-key-file", cert.KeyFile)
	for deadline := time.Now().Add(5 * time.Minute); ; time.Sleep(200 * time.Millisecond) {
		if _, err := s.call(http.MethodGet, "/readyz", nil); err == nil {
			return s
		} else if server.Exited() || time.Now().After(deadline) {
			t.Fatalf("%v\n%s", err, server.Output())
		}
	}
}

// call takes a warning for an error.
func (s *apiServer) call(method, path string, body any) (string, error) {
	text, err := json.Marshal(body)
	rig.Must(s.t, err)
	request, err := http.NewRequest(method, "https://127.0.0.1:6443"+path, bytes.NewReader(text))
	rig.Must(s.t, err)
	request.Header = http.Header{"Authorization": {"Bearer sesame"}, "Content-Type": {"application/json"}}
	response, err := s.web.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if text, err = io.ReadAll(response.Body); response.StatusCode >= 300 || response.Header.Get("Warning") != "" {
		err = fmt.Errorf("%s %s: %s %s\n%s", method, path, response.Status, response.Header["Warning"], text)
	}
	return string(text), err
}

func (s *apiServer) must(method, path string, body any) string {
	s.t.Helper()
	text, err := s.call(method, path, body)
	rig.Must(s.t, err)
	return text
}

// helm installs or upgrades. The hook is left out, as nothing would run it.
func (s *apiServer) helm(namespace string, args ...string) error {
	_, err := output(slices.Concat([]string{"helm", "upgrade", "--install", "mq", chart, "--no-hooks", "--kubeconfig", s.kubeconfig, "--namespace", namespace}, anImage, args)...)
	return err
}

type tree = map[string]any

// namespace makes one that holds its pods to the strictest security standard.
func (s *apiServer) namespace(name string) string {
	s.must(http.MethodPost, "/api/v1/namespaces", tree{"metadata": tree{"name": name, "labels": tree{"pod-security.kubernetes.io/enforce": "restricted"}}})
	return name
}

// validate has an object checked strictly, and also those that controllers would make of it.
func (s *apiServer) validate(namespace string, o tree) {
	s.t.Helper()
	group := "/apis/" + o["apiVersion"].(string)
	if o["apiVersion"] == "v1" {
		group = "/api/v1"
	}
	s.must(http.MethodPost, fmt.Sprintf("%s/namespaces/%s/%ss?dryRun=All&fieldValidation=Strict", group, namespace, strings.ToLower(o["kind"].(string))), o)

	spec, _ := o["spec"].(tree)
	pod, ok := spec["template"].(tree)
	if !ok {
		return
	}
	claims, _ := spec["volumeClaimTemplates"].([]any)
	for _, claim := range claims {
		s.validate(namespace, claim.(tree))
		name, spec := claim.(tree)["metadata"].(tree)["name"], pod["spec"].(tree)
		spec["volumes"] = append(spec["volumes"].([]any), tree{"name": name, "persistentVolumeClaim": tree{"claimName": name}})
	}
	pod["apiVersion"], pod["kind"], pod["metadata"].(tree)["name"] = "v1", "Pod", o["metadata"].(tree)["name"]
	s.validate(namespace, pod)
}

func TestKubernetes(t *testing.T) {
	rig.Isolate(t, func(t testing.TB) string {
		var module struct{ Dir string }
		rig.Must(t, json.Unmarshal([]byte(succeed(t, "go", "-C", t.TempDir(), "mod", "download", "-json", operator)), &module))
		return module.Dir + "/example/prometheus-operator-crd/monitoring.coreos.com_servicemonitors.yaml"
	}, func(definition string) {
		s := startAPIServer(t)
		s.must(http.MethodPost, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", documents[tree](t, read(t, definition))[0])
		rig.Await(t, "ServiceMonitors", func() bool {
			_, err := s.call(http.MethodGet, "/apis/monitoring.coreos.com/v1/servicemonitors", nil)
			return err == nil
		})
		for _, form := range forms(t) {
			namespace := s.namespace(strings.ReplaceAll(filepath.Base(form), ".", "-"))
			text, err := template("-f", form, "--namespace", namespace)
			rig.Must(t, err)
			objects := documents[tree](t, text)
			for _, o := range objects {
				s.validate(namespace, o)
			}
			rig.Must(t, s.helm(namespace, "-f", form))
			rig.Must(t, s.helm(namespace, "-f", form, "--set", "image.tag=2,settings.log.level=debug"))
			t.Logf("%s: %d objects accepted, installed and upgraded", form, len(objects))
		}
		s.grow()
	})
}

// grow checks the steps that depend on what is installed.
func (s *apiServer) grow() {
	namespace := s.namespace("growing")
	secret := func() map[string]string {
		return documents[object](s.t, s.must(http.MethodGet, "/api/v1/namespaces/growing/secrets/mq-holdfast", nil))[0].Data
	}
	plain, cluster := []string{"-f", "testdata/plain.yaml"}, []string{"-f", "testdata/cluster.yaml"}
	rig.Must(s.t, s.helm(namespace, plain...))
	first := secret()
	for _, step := range []struct {
		args    []string
		refusal string
	}{
		{cluster, "first becomes a cluster of one"},
		{append(cluster, "--set", "replicas=1"), ""},
		{cluster, ""},
		{plain, "cannot be opened by a plain broker"},
		{append(cluster, "--set", "diskBackedMessageBuffer.maxSize=1G", "--set-json", "diskBackedMessageBuffer.ephemeralVolumeClaimSpec={}"), ""},
		{append(cluster, "--set", "persistence.size=20Gi"), "Forbidden"},
	} {
		if err := s.helm(namespace, step.args...); (err != nil) != (step.refusal != "") || err != nil && !strings.Contains(err.Error(), step.refusal) {
			s.t.Fatalf("%+v: %v", step, err)
		}
	}
	if last := secret(); len(first) != 3 || fmt.Sprint(first) != fmt.Sprint(last) {
		s.t.Errorf("the Secret was %v, and is %v", first, last)
	}
}
