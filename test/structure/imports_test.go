// Package structure holds the source to the layers that ARCHITECTURE.md describes.
package structure

import (
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

const internal = "github.com/holdfast-mqtt/holdfast/internal/"

// graph has what each package under internal imports of the others.
type graph map[string][]string

// allowed reads imports.txt.
func allowed(t *testing.T) graph {
	t.Helper()
	text, err := os.ReadFile("imports.txt")
	if err != nil {
		t.Fatal(err)
	}
	all := graph{}
	for line := range strings.Lines(string(text)) {
		if name, imports, ok := strings.Cut(line, ":"); ok && !strings.HasPrefix(line, "#") {
			all[name] = strings.Fields(imports)
		}
	}
	return all
}

// servesTests reports whether a package is left out of the list, so that none in it may import it.
func servesTests(name string) bool {
	return strings.HasSuffix(name, "test") || name == "conformance" || name == "cluster/sim"
}

// actual reads the source, for every system.
func actual(t *testing.T) graph {
	t.Helper()
	all := graph{}
	err := fs.WalkDir(os.DirFS("../../internal"), ".", func(name string, _ fs.DirEntry, err error) error {
		from := path.Dir(name)
		if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") || servesTests(from) {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../internal/"+name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		known := all[from]
		for _, spec := range file.Imports {
			if to, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), internal); ours && !slices.Contains(known, to) {
				known = append(known, to)
			}
		}
		all[from] = known
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// layers are the folders of internal, from the top.
var layers = []string{"app", "front", "cluster", "mqtt", "storage", "base"}

func layerOf(name string) string {
	layer, _, _ := strings.Cut(name, "/")
	return layer
}

func TestEveryImportIsListed(t *testing.T) {
	list, source := allowed(t), actual(t)
	for _, from := range slices.Sorted(maps.Keys(source)) {
		if _, listed := list[from]; !listed {
			t.Errorf("%s is missing from imports.txt", from)
		}
		for _, to := range source[from] {
			if free := layerOf(to) == "base" && layerOf(from) != "base" && !servesTests(to); !free && !slices.Contains(list[from], to) {
				t.Errorf("%s imports %s, which imports.txt does not allow", from, to)
			}
		}
	}
}

func TestEveryListedImportIsUsed(t *testing.T) {
	source := actual(t)
	for from, imports := range allowed(t) {
		if _, exists := source[from]; !exists {
			t.Errorf("imports.txt has %s, which does not exist", from)
		}
		for _, to := range imports {
			if !slices.Contains(source[from], to) {
				t.Errorf("imports.txt lets %s import %s, which it does not need", from, to)
			}
		}
	}
}

// So no chain of imports leads from the conversation, in mqtt, to the cluster.
func TestNoListedImportLeadsUpALayer(t *testing.T) {
	for from, imports := range allowed(t) {
		place := slices.Index(layers, layerOf(from))
		if place < 0 {
			t.Errorf("%s is in none of the layers %v", from, layers)
			continue
		}
		for _, to := range imports {
			if !slices.Contains(layers[place:], layerOf(to)) || servesTests(to) {
				t.Errorf("imports.txt lets %s import %s, which is not in its layer or one below", from, to)
			}
		}
	}
}

func TestArchitectureNamesEveryPackage(t *testing.T) {
	page, err := os.ReadFile("../../ARCHITECTURE.md")
	if err != nil {
		t.Fatal(err)
	}
	for name := range allowed(t) {
		parts := strings.Split(name, "/")
		if pkg := parts[min(1, len(parts)-1)]; !strings.Contains(string(page), "`"+pkg+"`") {
			t.Errorf("ARCHITECTURE.md does not say what %s is for", name)
		}
	}
}
