// Package incidents ties a death to an earlier one in its namespace, by the connections that it lost. It remembers the latest
// deaths, and holds no verdict of its own.
package incidents

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
)

const (
	// A peer learns of a node's death only by a timeout of its own, which for a collective is commonly 10 or 30 minutes.
	keepFor, keepWithNodeFor = 3 * time.Minute, time.Hour
	sweepInterval            = 30 * time.Second
	// Beyond maxDeaths, the namespace that has the most forgets the older half of them.
	maxDeaths = 20_000
)

// Death is one pod's, or one run's.
type Death struct {
	evidence.Peer
	evidence.End
	Key       kube.PodKey
	Namespace string
	// Subject tells one of a pod's deaths from the next.
	Subject     string
	Group       types.UID
	Addresses   []netip.Addr
	HostNetwork bool
}

// Book has the deaths of the last minutes. Its zero value is empty.
type Book struct {
	mu         sync.Mutex
	namespaces map[string]*namespace
	count      int
	swept      time.Time
}

type namespace struct {
	// deaths are in the order in which they were first noted. latest has each pod's last.
	deaths []*entry
	latest map[types.UID]*entry
	// byAddress has the deaths at an address, and byLoss those that have lost it.
	byAddress, byLoss map[netip.Addr][]*entry
}

type entry struct {
	Death
	noted     time.Time
	withdrawn bool
	// lost is the peer whose death explains loss, or nil.
	lost    *entry
	loss    evidence.Loss
	changes int
	// shown is how those that lost it have last seen it.
	shown appearance
}

// appearance is what other deaths' ties depend on.
type appearance struct {
	own, first evidence.Peer
	began      time.Time
	addresses  int
}

// Note takes a death as it is judged without a tie, any number of times. It returns its tie, or nil, and the pods whose ties may have changed.
func (b *Book) Note(d Death) (tie *evidence.Tie, again []kube.PodKey) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sweep()
	n := b.namespaces[d.Namespace]
	if n == nil {
		n = newNamespace()
		b.namespaces[d.Namespace] = n
	}
	e := n.latest[d.UID]
	if e == nil || e.Subject != d.Subject {
		e = &entry{Death: d}
		n.deaths = append(n.deaths, e)
		b.count++
	}
	e.update(d)
	n.index(e)
	n.link(e)
	if e.lost != nil { // its pod may end long after its container
		e.lost.noted = e.noted
	}

	now := appearance{own: e.Peer, first: e.first(nil).Peer, began: e.began(), addresses: len(e.Addresses)}
	if now.began.Sub(e.shown.began).Abs() < clockSlack/2 { // the clocks' difference is measured again and again
		now.began = e.shown.began
	}
	if now != e.shown {
		e.shown = now
		again = n.thoseThatLost(e)
	}
	return e.tie(), again
}

// Withdraw takes back the death of a pod whose node has turned out to live. It returns as Note does.
func (b *Book) Withdraw(namespace string, pod types.UID) (again []kube.PodKey) {
	b.mu.Lock()
	defer b.mu.Unlock()
	n := b.namespaces[namespace]
	if n == nil || n.latest[pod] == nil || !n.latest[pod].WithNode || n.latest[pod].withdrawn {
		return nil
	}
	e := n.latest[pod]
	e.withdrawn = true
	e.shown = appearance{}
	return n.thoseThatLost(e)
}

// update keeps what a pod's later versions lose: its addresses, its owners, and when its end was first seen.
func (e *entry) update(d Death) {
	if len(d.Addresses) == 0 {
		d.Addresses = e.Addresses
	}
	if d.Code == e.Code && !d.ByItself && e.Began.Before(d.Began) {
		d.Began = e.Began
	}
	d.Group = e.Group
	e.Death = d
	e.noted = time.Now()
	e.withdrawn = false
}

func newNamespace() *namespace {
	return &namespace{latest: map[types.UID]*entry{}, byAddress: map[netip.Addr][]*entry{}, byLoss: map[netip.Addr][]*entry{}}
}

func (n *namespace) index(e *entry) {
	add := func(index map[netip.Addr][]*entry, address netip.Addr) {
		if !slices.Contains(index[address], e) {
			index[address] = append(index[address], e)
		}
	}
	n.latest[e.UID] = e
	for _, address := range e.Addresses {
		add(n.byAddress, address)
	}
	for _, loss := range e.Losses {
		add(n.byLoss, loss.Address)
	}
}

func (n *namespace) thoseThatLost(e *entry) (keys []kube.PodKey) {
	for _, address := range e.Addresses {
		for _, other := range n.byLoss[address] {
			if other != e {
				keys = append(keys, other.Key)
			}
		}
	}
	return keys
}

// sweep forgets old deaths, and makes room for one more.
func (b *Book) sweep() {
	if b.namespaces == nil {
		b.namespaces = map[string]*namespace{}
	}
	if b.count >= maxDeaths {
		bySize := func(x, y string) int { return len(b.namespaces[x].deaths) - len(b.namespaces[y].deaths) }
		largest := slices.MaxFunc(slices.Collect(maps.Keys(b.namespaces)), bySize)
		deaths := b.namespaces[largest].deaths
		b.keepOnly(largest, deaths[(len(deaths)+1)/2:])
	}
	if time.Since(b.swept) < sweepInterval {
		return
	}
	b.swept = time.Now()
	old := func(e *entry) bool {
		return time.Since(e.noted) > keepWithNodeFor || time.Since(e.noted) > keepFor && !e.WithNode
	}
	for name, n := range b.namespaces {
		if slices.ContainsFunc(n.deaths, old) {
			b.keepOnly(name, slices.DeleteFunc(slices.Clone(n.deaths), old))
		}
	}
}

func (b *Book) keepOnly(name string, deaths []*entry) {
	b.count += len(deaths) - len(b.namespaces[name].deaths)
	if len(deaths) == 0 {
		delete(b.namespaces, name)
		return
	}
	n := newNamespace()
	n.deaths = slices.Clone(deaths)
	for _, e := range deaths {
		n.index(e)
	}
	b.namespaces[name] = n
}
