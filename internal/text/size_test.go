package text

import "testing"

func TestParse(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "512": 512, "512.0": 512, "512MB": 512, "512 mb": 512, "512Mi": 512, "2GiB": 2048, "2GB": 2048, ".5G": 512,
		"1TB": 1 << 20, "2048KB": 2, "1048576B": 1,
	} {
		if got, err := ParseSize(text, "MB"); got != want || err != nil {
			t.Errorf("%q: got %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{
		"", "MB", "1.5", "1.000", "100KB", "0512", "-1", "1e3", "1,024", "5 parsecs", "99999999999999999999TB",
		"1024\u212aB", // the Kelvin sign, which folds to k
	} {
		if got, err := ParseSize(text, "MB"); err == nil {
			t.Errorf("%q: got %d, want an error", text, got)
		}
	}
}
