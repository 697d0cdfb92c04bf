package opstest

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/kiruna-sdk/kiruna/internal/test/rig"
)

var (
	seeds     = flag.Int("seeds", 0, "how many seeds each property test runs, instead of its default")
	firstSeed = flag.Int("seed", -1, "the one seed to run or, with -seeds, the first")
)

// eachSeed runs a test in simulated time for n seeds, or for those that the flags choose. It returns how many ran.
func eachSeed(t *testing.T, n int, test func(*testing.T, uint64)) (ran int) {
	n = rig.Seeds(n)
	if *firstSeed >= 0 {
		n = 1
	}
	for i := range cmp.Or(*seeds, n) {
		seed := uint64(max(*firstSeed, 0) + i)
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			ran++
			synctest.Test(t, func(t *testing.T) { test(t, seed) })
		})
	}
	return ran
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
