package e2e

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	markdownLink    = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	markdownHeading = regexp.MustCompile(`(?m)^#+ (.+)`)
	notInAnAnchor   = regexp.MustCompile(`[^\pL\pN _-]`)
)

// prose is a page without its code blocks.
func prose(t *testing.T, path string) string {
	return fencedBlock.ReplaceAllString(strings.ReplaceAll(readFile(t, path), "\r\n", "\n"), "$1")
}

// anchors lists those that GitHub gives to a page's headings. It numbers the ones that repeat.
func anchors(page string) (all []string) {
	repeats := map[string]int{}
	for _, heading := range markdownHeading.FindAllStringSubmatch(page, -1) {
		anchor := strings.ReplaceAll(notInAnAnchor.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-")
		if repeats[anchor] == 0 {
			all = append(all, anchor)
		} else {
			all = append(all, fmt.Sprintf("%s-%d", anchor, repeats[anchor]))
		}
		repeats[anchor]++
	}
	return all
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	t.Parallel()
	checked := 0
	for _, page := range slices.Concat(glob(t, "../*.md"), glob(t, "../*/*.md"), glob(t, "../examples/*/*.md")) {
		for _, match := range markdownLink.FindAllStringSubmatch(prose(t, page), -1) {
			link, err := url.Parse(match[1])
			must(t, err)
			if link.IsAbs() {
				continue
			}
			checked++
			target := page
			if link.Path != "" {
				target = filepath.Join(filepath.Dir(page), link.Path)
			}
			_, err = os.Stat(target)
			switch {
			case err != nil:
				t.Errorf("%s links to %s: there is no such file", page, match[1])
			case link.Fragment != "" && !slices.Contains(anchors(prose(t, target)), link.Fragment):
				t.Errorf("%s links to %s: there is no such heading", page, match[1])
			}
		}
	}
	if checked == 0 {
		t.Error("found no link in the docs")
	}
}

func TestTheReadmesListEveryPage(t *testing.T) {
	t.Parallel()
	for _, path := range glob(t, "../README*.md") {
		for _, page := range glob(t, "../docs/*.md") {
			if !strings.Contains(readFile(t, path), "](docs/"+filepath.Base(page)+") |") {
				t.Errorf("the table of %s lacks %s", path, page)
			}
		}
	}
}

func TestArchitectureNamesEveryPackageAndRootFile(t *testing.T) {
	t.Parallel()
	page := readFile(t, "../ARCHITECTURE.md")
	for _, path := range slices.Concat(glob(t, "../*.go"), glob(t, "../*/*.go"), glob(t, "../internal/*/*.go")) {
		name := filepath.Base(path)
		if folder := filepath.Dir(path); folder != ".." {
			name = filepath.Base(folder) + "/"
		}
		if !strings.HasSuffix(name, "_test.go") && !strings.Contains(page, name+"`") {
			t.Fatalf("ARCHITECTURE.md lacks %s", name)
		}
	}
}
