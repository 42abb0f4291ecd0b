package compat

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var (
	subcommandLine = regexp.MustCompile(`(?m)^  ([a-z-]+) `)
	flagLine       = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)`)
)

// commandNames reads the help of a command, and of all below it.
func commandNames(t *testing.T, path ...string) []string {
	help := rig.Run(t, slices.Concat([]string{rig.Binary(t)}, path, []string{"--help"})...).Succeed()
	command := strings.Join(append([]string{"command holdfast"}, path...), " ")
	names := []string{command}
	_, flags, _ := strings.Cut(help, "\nFlags:\n")
	for _, flag := range flagLine.FindAllStringSubmatch(flags, -1) {
		if names = append(names, command+" "+flag[2]); flag[1] != "" {
			names = append(names, command+" "+flag[2]+" as "+flag[1])
		}
	}
	_, below, _ := strings.Cut(help, "\nAvailable Commands:\n")
	below, _, _ = strings.Cut(below, "\n\n")
	for _, sub := range subcommandLine.FindAllStringSubmatch(below, -1) {
		names = append(names, commandNames(t, append(slices.Clone(path), sub[1])...)...)
	}
	return names
}

// settingNames has the keys, those within lists too, and the words that they take.
func settingNames() (names []string) {
	var walk func(prefix string, of reflect.Type)
	walk = func(prefix string, of reflect.Type) {
		for field := range of.Fields() {
			key, isSetting := field.Tag.Lookup("key")
			switch kind := field.Type.Kind(); {
			case field.Anonymous:
				walk(prefix, field.Type)
			case !isSetting:
			case kind == reflect.Struct:
				walk(prefix+key+".", field.Type)
			case kind == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct:
				walk(prefix+key+"[].", field.Type.Elem())
			default:
				names = append(names, "setting "+prefix+key)
				for word := range strings.FieldsSeq(field.Tag.Get("oneof") + " " + field.Tag.Get("zero")) {
					names = append(names, "setting "+prefix+key+"="+word)
				}
			}
		}
	}
	walk("", reflect.TypeFor[config.Config]())
	return names
}
