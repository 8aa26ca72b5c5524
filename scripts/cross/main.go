// Command cross type-checks packages for the system that GOOS names. It finds what building them would,
// without compiling the standard library and go-redis for each system.
package main

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"log"
	"os"
	"os/exec"
	"path/filepath"
)

// A listing is what "go list" says of a package.
type listing struct {
	ImportPath, Dir string
	GoFiles         []string
	ImportMap       map[string]string // of vendored imports
	Module          struct{ Main bool }
}

type importer func(path string) *types.Package

func (find importer) Import(path string) (*types.Package, error) { return find(path), nil }

func main() {
	log.SetFlags(0)
	list := exec.Command("go", append([]string{"list", "-deps", "-json"}, os.Args[1:]...)...)
	list.Stderr = os.Stderr
	listed, err := list.Output()
	must(err)

	positions, checked := token.NewFileSet(), map[string]*types.Package{"unsafe": types.Unsafe}
	for listings := json.NewDecoder(bytes.NewReader(listed)); listings.More(); { // each follows its imports
		var p listing
		if must(listings.Decode(&p)); checked[p.ImportPath] != nil {
			continue
		}
		files := make([]*ast.File, len(p.GoFiles))
		for i, name := range p.GoFiles {
			files[i], err = parser.ParseFile(positions, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
			must(err)
		}
		config := types.Config{IgnoreFuncBodies: !p.Module.Main, Importer: importer(func(path string) *types.Package {
			if vendored, ok := p.ImportMap[path]; ok {
				path = vendored
			}
			return checked[path]
		})}
		checked[p.ImportPath], err = config.Check(p.ImportPath, positions, files, nil)
		must(err)
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
