package release

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"

	"github.com/prometheus/common/config"

	"github.com/kiruna-sdk/kiruna/internal/text"
)

// quotedValue matches where a parser's error quotes the file, whose values may be secrets.
var quotedValue = regexp.MustCompile("(?s)`.*`|'.*'|" + `"(\\.|[^"\\])*"`)

// prometheusClient returns the client that a file of Prometheus's HTTP client settings describes.
func prometheusClient(path string) (*http.Client, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := text.ReadAtMost(text.NewReader(file), path, 1<<20, "MiB")
	if err != nil {
		return nil, err
	}
	settings, err := config.LoadHTTPConfig(string(content))
	if err != nil {
		return nil, fmt.Errorf("%s: %s", path, quotedValue.ReplaceAllString(err.Error(), "..."))
	}
	settings.SetDirectory(filepath.Dir(path))
	return config.NewClientFromConfig(*settings, "kiruna")
}
