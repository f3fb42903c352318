package digest

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"epitaph.dev/epitaph/notifier/internal/notice"
)

// released returns a book that 377a3b1 stored in a world like that of these tests.
func released(t *testing.T, name string) []byte {
	stored, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	if !strings.HasSuffix(name, ".gz") {
		return stored
	}
	unpacked, err := gzip.NewReader(bytes.NewReader(stored))
	if err != nil {
		t.Fatal(err)
	}
	stored, err = io.ReadAll(unpacked)
	if err != nil {
		t.Fatal(err)
	}
	return stored
}

func TestAReleasedBookOpensWhole(t *testing.T) {
	type parts struct {
		Began, Cursor string
		Topics        json.RawMessage
	}
	for _, name := range []string{"v1-ordinary.json", "v1-full.json.gz"} {
		stored := released(t, name)
		b, err := decode(stored)
		if err != nil {
			t.Fatal(err)
		}
		b.makeRoom(false, time.Now())
		var before, after parts
		if json.Unmarshal(stored, &before) != nil || json.Unmarshal(b.encode(), &after) != nil || len(b.Topics) == 0 ||
			before.Began != after.Began || before.Cursor != after.Cursor || !bytes.Equal(before.Topics, after.Topics) {
			t.Errorf("%s has changed", name)
		}
	}
}

func TestItGoesOnFromAReleasedBook(t *testing.T) {
	play(t, func(w *world) {
		w.stop()
		time.Sleep(35 * time.Minute)
		for _, death := range [][2]string{{"closed", "pod"}, {"told", "pod"}, {"reminded", "first"}, {"reminded", "second"}, {"waiting", "pod"}} {
			w.die(death[0], death[1])
		}
		w.failOver() // so all five are replayed, and then once more from the book as it is stored now
		w.stored = released(t, "v1-ordinary.json")
		w.start()
		w.demand(time.Minute, "waiting:1/1")
		w.stop()
		w.failOver()
		w.start()
		w.demand(3*time.Hour, "waiting:1/1 reminded:1/2")
	})
}

func TestTheFullestBookFitsAConfigMap(t *testing.T) {
	b, now := newBook(time.Now()), time.Now()
	for i := range 30_000 {
		namespace := fmt.Sprintf("%063d", i%1000)
		b.Seen.add(namespace, fmt.Sprint(i))
		if i%15 == 0 {
			b.add(notice.Notice{Topic: notice.Topic{Namespace: namespace, OwnerName: fmt.Sprint(i)}, ID: fmt.Sprint("death", i)}, Pace{}, now)
			b.makeRoom(false, now)
		}
	}
	for _, topic := range b.Topics {
		topic.Told = now // which is longer than the zero time
	}
	const longestTopic = 32 << 10
	if size := len(b.encode()); size < maxBytes+maxSeenBytes/2 || size+longestTopic > 1<<20 {
		t.Errorf("it has %d bytes", size)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(`{"began": "2026-01-01T00:00:00Z", "seen": {"young": "AAAA"}, "topics": [null, {"message": {"count": 1, "new": 1}, "bytes": 9}]}`)
	f.Add(`{"seen": {"namespaces": {"a": {"old": "AAAA"}, "b": null}}, "topics": [{"message": {"code": "Storm", "new": 1}, "bytes": 999999}]}`)
	f.Add(`{"topics": 1`)
	f.Fuzz(func(t *testing.T, stored string) {
		b, err := decode([]byte(stored))
		if err != nil {
			return
		}
		b.add(notice.Notice{ID: "new"}, Pace{}, time.Now())
		b.due(Pace{}, b.urgency(), time.Now())
		b.makeRoom(false, time.Now())
		b.close(Pace{}, time.Now())
		if _, err := decode(b.encode()); err != nil {
			t.Error(err)
		}
	})
}

func TestAForecastIsSentAgainWhenItHalves(t *testing.T) {
	pace := Pace{Reminder: time.Hour}
	now := time.Unix(1000, 0)
	b := newBook(now)
	var sent []int64
	for i, left := range []int64{1800, 1200, 880, 500, 0, 0} {
		now = now.Add(time.Minute)
		b.add(notice.Notice{Topic: notice.Topic{Kind: notice.Forecast}, Time: now, ID: fmt.Sprint(i), SecondsLeft: &left}, pace, now)
		for _, due := range b.due(pace, func(*topic) bool { return false }, now) {
			due.told(due.Message, now)
			sent = append(sent, left)
		}
	}
	if !slices.Equal(sent, []int64{1800, 880, 0}) {
		t.Errorf("it sent %v", sent)
	}
}
