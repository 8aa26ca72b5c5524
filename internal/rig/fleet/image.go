//go:build unix

package fleet

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"

	"github.com/ory/dockertest/v3/docker"
)

const officialImage = "redis:7"

// chooseImage prefers the host's own redis-server, which needs no registry.
func (f *Fleet) chooseImage() error {
	named := os.Getenv("REDLOCK_TEST_IMAGE")
	if strings.Contains(named, "@") {
		// dockertest would drop the digest, and run some other image of that name.
		return fmt.Errorf("REDLOCK_TEST_IMAGE=%q: a digest cannot be used; pull the image, and give its tag", named)
	}
	binary, err := exec.LookPath("redis-server")
	if named != "" || err != nil || runtime.GOOS != "linux" {
		f.repository, f.tag = docker.ParseRepositoryTag(cmp.Or(named, officialImage))
		return nil
	}
	f.repository, f.tag = f.name, "latest"
	layer, err := layerOf(binary)
	if err != nil {
		return err
	}
	image, err := f.imageOf(layer)
	if err != nil {
		return err
	}
	return f.pool.Client.LoadImage(docker.LoadImageOptions{InputStream: bytes.NewReader(image), OutputStream: io.Discard})
}

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

// layerOf returns a file system with the server, its libraries and their loader.
func layerOf(binary string) ([]byte, error) {
	linked, err := exec.Command("ldd", binary).Output()
	if err != nil {
		return nil, fmt.Errorf("listing the libraries of %s (REDLOCK_TEST_IMAGE avoids this): %w", binary, err)
	}
	// The name matters: the same binary is also redis-check-rdb.
	sources := map[string]string{"usr/bin/redis-server": binary}
	for _, match := range libraryPath.FindAllStringSubmatch(string(linked), -1) {
		sources[strings.TrimPrefix(match[1], "/")] = match[1]
	}
	files := make(map[string][]byte)
	for name, source := range sources {
		if files[name], err = os.ReadFile(source); err != nil {
			return nil, err
		}
	}
	return archive(files)
}

// imageOf wraps a layer as "docker save" would. Importing the bare layer is
// shorter, but dockertest cannot label the result.
func (f *Fleet) imageOf(layer []byte) ([]byte, error) {
	type object = map[string]any
	config, err := json.Marshal(object{
		"os":           "linux",
		"architecture": runtime.GOARCH,
		"config":       object{"Labels": f.labels},
		"rootfs":       object{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
	})
	if err != nil {
		return nil, err
	}
	manifest := fmt.Appendf(nil, `[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [%q]}]`, f.repository+":"+f.tag)
	return archive(map[string][]byte{"manifest.json": manifest, "config.json": config, "layer.tar": layer})
}

func archive(files map[string][]byte) ([]byte, error) {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for name, content := range files {
		if err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return buf.Bytes(), err
}
