package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/redlock/redlock/internal/sim/exact"
)

// withWorker builds this command with the overlay, and with any break, and calls use with its path.
func withWorker(s settings, use func(path string) error) error {
	env, err := exec.Command("go", "env", "GOROOT", "GOMOD", "GOMODCACHE").Output()
	if err != nil {
		return fmt.Errorf("go env: %w", err)
	}
	paths := strings.Split(string(env), "\n")
	goRoot, root, cache := paths[0], filepath.Dir(paths[1]), paths[2]
	if strings.HasPrefix(goRoot, cache) {
		return fmt.Errorf("the toolchain in %s was downloaded by go, which allows no overlay there; install that version, or copy it elsewhere and put it on the path", goRoot)
	}
	overlay, err := exact.NewOverlay(goRoot, root)
	if err != nil {
		return fmt.Errorf("the overlay does not fit this version of Go: %w", err)
	}
	edits, err := editsOf(s.planted)
	if err != nil {
		return err
	}
	if err := overlay.Apply(root, edits); err != nil {
		return err
	}

	folder, err := os.MkdirTemp("", "redlock-sim")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	index, err := overlay.Write(folder)
	if err != nil {
		return err
	}
	path := filepath.Join(folder, "worker.exe")
	build := exec.Command("go", "build", "-race=false", "-ldflags=-w", "-overlay", index, "-o", path, "./internal/sim/cmd/sim")
	build.Dir, build.Stderr = root, os.Stderr
	if err := build.Run(); err != nil {
		return fmt.Errorf("building the worker: %w", err)
	}
	return use(path)
}
