package sizes

import (
	"math/rand/v2"
	"testing"
)

func TestARequestKeepsItsProportionAndTheClass(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 10_000 {
		from := 2 + random.Int64N(1<<(10+random.IntN(30)))
		to := from + 1 + random.Int64N(3*from)
		request := from - random.Int64N(min(from, 1<<random.IntN(40)))
		got := Request(request, from, to)
		exact := float64(request) / float64(from) * float64(to)
		if (got == to) != (request == from) || got > to || float64(got) < exact-1 || float64(got) > exact+MiB {
			t.Fatalf("a request of %d, with the limit from %d to %d, became %d", request, from, to, got)
		}
	}
}
