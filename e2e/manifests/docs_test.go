//go:build lab

package manifests

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"epitaph.dev/epitaph/e2e/lab"
)

func read(t *testing.T, file string) string {
	content, err := os.ReadFile(file)
	lab.Check(t, err)
	return string(content)
}

func TestEveryExampleInTheDocsBuilds(t *testing.T) {
	pages, err := filepath.Glob(lab.Repo + "/docs/*.md")
	lab.Check(t, err)
	built := map[string]int{}
	for _, page := range append(pages, lab.Repo+"/README.md") {
		text := read(t, page)
		values := ""
		for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(text, -1) {
			switch example := block[1]; {
			case strings.HasPrefix(example, "# values.yaml"):
				values = example
				lab.Run(t, "helm", "template", "any", chart, "-f", workspace(t, map[string]string{"values.yaml": values})+"/values.yaml")
				built["values"]++
			case regexp.MustCompile(`(?m)^(resources|components|patches):`).MatchString(example):
				lab.Run(t, "kubectl", "kustomize", workspace(t, map[string]string{"kustomization.yaml": example}))
				built["kustomizations"]++
			}
		}
		for _, folder := range regexp.MustCompile(`kubectl \w+ -k (?:epitaph/)?(deploy/[\w/-]+)`).FindAllStringSubmatch(text, -1) {
			lab.Run(t, "kubectl", "kustomize", lab.Repo+"/"+folder[1])
		}
		for _, command := range regexp.MustCompile(`(?m)^helm (?:install|upgrade --install) ([^#\n]*)`).FindAllStringSubmatch(text, -1) {
			arguments := strings.Replace(command[1], " deploy/chart", " epitaph/deploy/chart", 1) // as from outside the checkout
			lab.Run(t, "sh", "-c", "cd "+workspace(t, map[string]string{"values.yaml": values})+" && helm template "+arguments)
			built["Helm commands"]++
		}
	}
	if len(built) != 3 {
		t.Errorf("found only %v", built)
	}
	t.Log(built)
}

func TestEveryAlertLinksToItsRunbook(t *testing.T) {
	rules, runbooks := read(t, lab.Repo+"/deploy/chart/files/rules.yaml"), read(t, lab.Repo+"/docs/on-call.md")
	alerts := regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(rules, -1)
	if len(alerts) == 0 {
		t.Fatal("found no alert")
	}
	for _, alert := range alerts {
		if !strings.Contains(rules, "runbook_url: docs/on-call.md#"+strings.ToLower(alert[1])+"\n") || !strings.Contains(runbooks, "\n### "+alert[1]+"\n") {
			t.Errorf("%s lacks its link or its runbook", alert[1])
		}
	}
}

func TestEveryLinkInTheDocsLeadsSomewhere(t *testing.T) {
	link, heading, punctuation := regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	pages := strings.Fields(lab.Run(t, "find", lab.Repo+"/docs", lab.Repo+"/README.md", lab.Repo+"/CHANGELOG.md", "-name", "*.md"))
	for _, page := range pages {
		for _, found := range link.FindAllStringSubmatch(read(t, page), -1) {
			file, anchor := page, found[2]
			if found[1] != "" {
				file = filepath.Join(filepath.Dir(page), found[1])
			}
			isAnchor := func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
			}
			if headings := heading.FindAllStringSubmatch(read(t, file), -1); anchor != "" && !slices.ContainsFunc(headings, isAnchor) {
				t.Errorf("%s links to %s", page, found[0])
			}
		}
	}
	if len(pages) < 3 {
		t.Errorf("found only %v", pages)
	}
}
