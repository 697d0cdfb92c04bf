package text

import (
	"errors"
	"fmt"
	"io"
	"math/big"
	"regexp"
	"strings"
)

var (
	withUnit = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,20})?|\.\d{1,20}) ?([Bb]|[KMGTkmgt][Ii]?[Bb]?)$`)
	// bare takes 3.0, which JSON writers produce, but not 3.000, which may mean three thousand.
	bare         = regexp.MustCompile(`^\d{1,20}(\.00?)?$`)
	octalLooking = regexp.MustCompile(`^0\d`)
)

// ParseSize returns a size as a whole number of units, "MB" or "B", which is also what a bare number counts.
// As everywhere in Aurora, every unit is a power of 1024. An error's text is made to follow the quoted input.
func ParseSize(text, unit string) (int64, error) {
	number, given := text, unit
	if parts := withUnit.FindStringSubmatch(text); parts != nil {
		number, given = parts[1], parts[2]
	} else if !bare.MatchString(text) {
		return 0, errors.New("must be a size such as 512MB or 2GiB, or a whole number of " + unit)
	}
	if octalLooking.MatchString(number) {
		return 0, errors.New("could be octal or decimal; drop the leading zero")
	}
	size, _ := new(big.Rat).SetString(number) // the patterns admit only numbers
	size.Mul(size, big.NewRat(bytesIn(given), bytesIn(unit)))
	switch {
	case !size.IsInt():
		return 0, errors.New("is not a whole number of " + unit)
	case !size.Num().IsInt64():
		return 0, errors.New("is out of range")
	}
	return size.Num().Int64(), nil
}

func bytesIn(unit string) int64 { return 1 << (10 * strings.Index("BKMGT", strings.ToUpper(unit[:1]))) }

// ReadAtMost reads all of r, unless it has more than limit bytes. The error then has the name, and the limit in the unit,
// such as "KiB".
func ReadAtMost(r io.Reader, name string, limit int64, unit string) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d %s", name, limit/bytesIn(unit), unit)
	}
	return data, err
}
