package kiruna_test

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/kiruna-sdk/kiruna/internal/test/jobtest"
)

// The digest was taken with release 1b6c976. If this test fails, mend the code: other bytes restart every task.
func TestRandomJobsCompileAsReleased(t *testing.T) {
	const want = "e037757ee4be02f9bb0331ff601b9a47bf360bb767368cf094a12017659b66e5"
	r, digest := rand.New(rand.NewPCG(1, 1)), sha256.New()
	for range 2000 {
		config, request := compiledJob(t, jobtest.Random(r))
		for _, message := range []thrift.TStruct{config, request} {
			data, err := thrift.NewTSerializer().Write(t.Context(), message)
			if err != nil {
				t.Fatal(err)
			}
			digest.Write(data)
		}
	}
	if got := fmt.Sprintf("%x", digest.Sum(nil)); got != want {
		t.Errorf("got digest %s, want %s", got, want)
	}
}
