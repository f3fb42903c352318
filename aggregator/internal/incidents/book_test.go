package incidents

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

func at(seconds float64) time.Time {
	return time.Unix(1000, 0).Add(time.Duration(seconds * float64(time.Second)))
}

func addressOf(name string) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, name[0]}) }

func killed(name string, when float64, changes ...func(*Death)) Death {
	d := Death{
		Peer: evidence.Peer{UID: types.UID(name), Name: name, Code: api.Killed}, End: evidence.End{Started: at(-100), Began: at(when), Over: at(when)},
		Key: kube.PodKey{UID: name}, Namespace: "team", Group: "gang", Addresses: []netip.Addr{addressOf(name)},
	}
	for _, change := range changes {
		change(&d)
	}
	return d
}

func exited(name string, when float64, changes ...func(*Death)) Death {
	d := killed(name, when, changes...)
	d.Code = api.ApplicationError
	d.ByItself = true
	return d
}

func lost(peer string, when float64) func(*Death) {
	return func(d *Death) {
		d.Losses = append(d.Losses, evidence.Loss{Address: addressOf(peer), At: at(when), Outgoing: true})
	}
}

func silent(d *Death)   { d.Losses[0].Silent = true }
func incoming(d *Death) { d.Losses[0].Outgoing = false }
func foreign(d *Death)  { d.Group = "database" }
func withNode(d *Death) { d.WithNode, d.Over = true, time.Time{} }

// settle notes each death, and again whenever the book asks for that, as the pod controller does.
func settle(b *Book, deaths []Death) string {
	ties := map[string]*evidence.Tie{}
	for queue := slices.Clone(deaths); len(queue) > 0; queue = queue[1:] {
		tie, again := b.Note(queue[0])
		ties[queue[0].Name] = tie
		for _, key := range again {
			queue = append(queue, deaths[slices.IndexFunc(deaths, func(d Death) bool { return d.Key == key })])
		}
	}
	var all []string
	for name, tie := range ties {
		if tie != nil && tie.OtherGroup {
			all = append(all, name+" needed "+tie.First.Name)
		} else if tie != nil {
			all = append(all, name+" follows "+tie.First.Name)
		}
	}
	slices.Sort(all)
	return fmt.Sprint(all)
}

func TestTiesAreTheSameInAnyOrder(t *testing.T) {
	for name, c := range map[string]struct {
		deaths []Death
		want   string
	}{
		"a follower":                        {[]Death{killed("a", 0), exited("b", 1, lost("a", 0.04))}, "[b follows a]"},
		"by an accepted connection":         {[]Death{killed("a", 0), exited("b", 1, lost("a", 0), incoming)}, "[b follows a]"},
		"a chain":                           {[]Death{killed("a", 0), exited("b", 1, lost("a", 0)), exited("c", 2, lost("b", 1))}, "[b follows a c follows a]"},
		"a stray client first":              {[]Death{killed("a", 0), exited("b", 1, lost("z", -9), lost("a", 0))}, "[b follows a]"},
		"the first exits last":              {[]Death{exited("a", 3), exited("b", 1, lost("a", 0))}, "[b follows a]"},
		"and loses its follower":            {[]Death{exited("a", 3, lost("b", 1)), exited("b", 1, lost("a", 0))}, "[b follows a]"},
		"a ring":                            {[]Death{exited("a", 3, lost("c", 2)), exited("b", 1, lost("a", 0)), exited("c", 2, lost("b", 1))}, "[b follows a c follows a]"},
		"each lost the other at once":       {[]Death{exited("a", 1, lost("b", 0.1)), exited("b", 1, lost("a", 0))}, "[]"},
		"no connection":                     {[]Death{killed("a", 0), exited("b", 0.1)}, "[]"},
		"a close long before the kill":      {[]Death{killed("a", 2), exited("b", 3, lost("a", 0))}, "[]"},
		"a loss long after it":              {[]Death{killed("a", 0), exited("b", 61, lost("a", 60))}, "[]"},
		"a loss before the peer's own loss": {[]Death{killed("a", 2), exited("b", 3, lost("a", 2)), exited("c", 1, lost("b", 0))}, "[b follows a]"},
		"a later attempt": {
			[]Death{killed("a", 0), exited("b", 9, lost("a", 8), func(d *Death) { d.Started = at(5) })}, "[]",
		},
		"silence after a panic":     {[]Death{killed("a", 0, withNode), exited("b", 600, lost("a", -1), silent)}, "[b follows a]"},
		"silence after a kill":      {[]Death{killed("a", 0), exited("b", 5, lost("a", -1), silent)}, "[]"},
		"an answer after the panic": {[]Death{killed("a", 0, withNode), exited("b", 600, lost("a", 300), silent)}, "[]"},
		"a failure before it":       {[]Death{killed("a", 0, withNode), exited("b", -1, lost("a", -9), silent)}, "[]"},
		"a database":                {[]Death{killed("a", 0, foreign), exited("b", 1, lost("a", 0))}, "[b needed a]"},
		"its client's follower":     {[]Death{killed("a", 0, foreign), exited("b", 1, lost("a", 0)), exited("c", 2, lost("b", 1))}, "[b needed a c follows b]"},
		"another owner's client":    {[]Death{killed("a", 0, foreign), exited("b", 1, lost("a", 0), incoming)}, "[]"},
		"a node's address":          {[]Death{killed("a", 0, foreign, func(d *Death) { d.HostNetwork = true }), exited("b", 1, lost("a", 0))}, "[]"},
		"another namespace":         {[]Death{killed("a", 0, func(d *Death) { d.Namespace = "other" }), exited("b", 1, lost("a", 0))}, "[]"},
	} {
		random := rand.New(rand.NewPCG(1, 2))
		for range 30 {
			random.Shuffle(len(c.deaths), func(i, j int) { c.deaths[i], c.deaths[j] = c.deaths[j], c.deaths[i] })
			if got := settle(&Book{}, c.deaths); got != c.want {
				t.Errorf("%s: got %s, want %s", name, got, c.want)
				break
			}
		}
	}
}

// Any losses at all must settle, and none may follow a kill that came after its own end.
func TestRandomLossesSettle(t *testing.T) {
	names := []string{"a", "b", "c", "d", "e", "f"}
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		deaths := []Death{killed("a", 4*random.Float64())}
		for _, name := range names[1:] {
			first, second := 2*random.Float64(), 2+2*random.Float64()
			deaths = append(deaths, exited(name, second, lost(names[random.IntN(6)], first), lost(names[random.IntN(6)], second)))
		}
		b := &Book{}
		settle(b, deaths)
		for _, d := range deaths {
			if tie, _ := b.Note(d); tie != nil && tie.First.Name == "a" && d.Over.Add(clockSlack).Before(deaths[0].Began) {
				t.Fatalf("seed %d: %s follows a later kill", seed, d.Name)
			}
		}
	}
}

func TestANodeThatLivesHasNoFollowers(t *testing.T) {
	b := &Book{}
	follower := exited("b", 60, lost("a", 0), silent)
	settle(b, []Death{killed("a", 0, withNode), follower})
	if again := b.Withdraw("team", "a"); !slices.Equal(again, []kube.PodKey{follower.Key}) {
		t.Errorf("it asks for %v", again)
	}
	if tie, _ := b.Note(follower); tie != nil {
		t.Errorf("got %+v", tie)
	}
}

func TestWhatIsRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &Book{}
		settle(b, []Death{killed("a", 0), killed("p", 0, withNode)})
		for i := range 2 * maxDeaths {
			b.Note(Death{Peer: evidence.Peer{UID: types.UID(fmt.Sprint(i))}, Namespace: "storm"})
		}
		followers := []Death{exited("b", 1, lost("a", 0)), exited("q", 9, lost("p", 0), silent)}
		if got := settle(b, followers); got != "[b follows a q follows p]" || b.count > maxDeaths {
			t.Errorf("after another namespace's storm: %s, with %d deaths", got, b.count)
		}
		time.Sleep(keepWithNodeFor / 2)
		if got := settle(b, followers); got != "[q follows p]" || b.count != 3 {
			t.Errorf("later: %s, with %d deaths", got, b.count)
		}
		for range 3 * keepWithNodeFor / time.Minute {
			time.Sleep(time.Minute)
			if tie, _ := b.Note(followers[1]); tie == nil {
				t.Fatal("a follower whose pod lingers has lost its tie")
			}
		}
	})
}
