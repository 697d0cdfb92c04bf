package host

import (
	"testing"

	"github.com/kiruna-sdk/kiruna/drain"
)

func TestMaxParallelReadsNumbersAsAnIntFlagDoes(t *testing.T) {
	for text, want := range map[string]drain.Budget{
		"3":     {MaxParallel: 3},
		"0x10":  {MaxParallel: 16},
		"010":   {MaxParallel: 8},
		"1_000": {MaxParallel: 1000},
		"25%":   {MaxParallelPercent: 25},
	} {
		var v budgetValue
		if err := v.Set(text); err != nil || v.Budget != want {
			t.Errorf("%s: got %+v and %v, want %+v", text, v.Budget, err, want)
		}
	}
	for _, text := range []string{"0", "0x0", "-0x1", "08", "many"} {
		if err := new(budgetValue).Set(text); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}
