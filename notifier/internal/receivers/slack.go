package receivers

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"epitaph.dev/epitaph/notifier/internal/notice"
)

// maxSlackRunes is the most that Slack takes in a block's text.
const maxSlackRunes = 3000

// Slack takes one message a second. Its readers take fewer, so a namespace's storm is summed up early.
const slackGap, slackStorm = time.Second, 20

type slackText struct {
	Type  string `json:"type"`
	Text  string `json:"text"`
	Emoji bool   `json:"emoji"`
}

type slackBlock struct {
	Type string    `json:"type"`
	Text slackText `json:"text"`
}

// slackMessage has only plain text. Servers that imitate Slack may read Markdown in it all the same, so it is also inert.
func slackMessage(m notice.Message) ([]byte, error) {
	title := inert(m.Title())
	if m.New < m.Count {
		title += fmt.Sprintf(" (%d since the last message)", m.New)
	}
	var facts []string
	for _, fact := range [][2]string{{"Pod", m.Pod}, {"Node", m.Node}, {"Fault", m.Fault}, {"Retryable", m.Retryable}} {
		if fact[1] != "" {
			facts = append(facts, fact[0]+": "+fact[1])
		}
	}
	for _, key := range slices.Sorted(maps.Keys(m.Labels)) {
		facts = append(facts, key+"="+m.Labels[key])
	}
	paragraphs := []string{
		title, inert(m.Outcome), inert(m.Reason), inertLines(m.LastWords), "To change: " + inert(m.Advice), inert(strings.Join(facts, " · ")), m.Command,
	}
	var blocks []slackBlock
	for _, paragraph := range slices.DeleteFunc(paragraphs, func(s string) bool { return s == "" }) {
		blocks = append(blocks, slackBlock{"section", slackText{Type: "plain_text", Text: fmt.Sprintf("%.*s", maxSlackRunes, paragraph)}})
	}
	return json.Marshal(struct {
		Text        string       `json:"text"`
		Markdown    bool         `json:"mrkdwn"`
		UnfurlLinks bool         `json:"unfurl_links"`
		Blocks      []slackBlock `json:"blocks"`
	}{Text: title + ". " + inert(m.Reason), Blocks: blocks})
}
