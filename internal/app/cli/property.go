package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

const (
	propertyFlag = "property"
	// wordBreak joins the words of one -D. No argument can contain it.
	wordBreak = "\x00"
)

// A property is something that -D sets. One without a maximum is text.
type property struct {
	name     string
	id       packet.PropID
	packets  string
	min, max uint64
}

var settableProperties = []property{
	{"content-type", packet.ContentType, "publish will", 0, 0},
	{"correlation-data", packet.CorrelationData, "publish will", 0, 0},
	{"message-expiry-interval", packet.MessageExpiry, "publish will", 0, math.MaxUint32},
	{"payload-format-indicator", packet.PayloadFormat, "publish will", 0, 1},
	{"response-topic", packet.ResponseTopic, "publish will", 0, 0},
	{"topic-alias", packet.TopicAlias, "publish", 1, math.MaxUint16},
	{"will-delay-interval", packet.WillDelay, "will", 0, math.MaxUint32},
	{"authentication-data", packet.AuthData, "connect", 0, 0},
	{"authentication-method", packet.AuthMethod, "connect", 0, 0},
	{"maximum-packet-size", packet.MaximumPacketSize, "connect", 1, math.MaxUint32},
	{"receive-maximum", packet.ReceiveMaximum, "connect", 1, math.MaxUint16},
	{"request-problem-information", packet.RequestProblemInfo, "connect", 0, 1},
	{"request-response-information", packet.RequestResponseInfo, "connect", 0, 1},
	{"session-expiry-interval", packet.SessionExpiry, "connect disconnect", 0, math.MaxUint32},
	{"topic-alias-maximum", packet.TopicAliasMaximum, "connect", 0, math.MaxUint16},
	{"subscription-identifier", packet.SubscriptionID, "subscribe", 1, packet.MaxRemaining},
	{"reason-string", packet.ReasonString, "disconnect", 0, 0},
	{"user-property", packet.UserProperty, "connect publish subscribe unsubscribe disconnect will", 0, 0},
}

// packetsSentBy gives, for each command, the packets that -D may name.
var packetsSentBy = map[string][]string{
	"pub": {"connect", "publish", "disconnect", "will"},
	"sub": {"connect", "subscribe", "unsubscribe", "disconnect", "will"},
}

func propertyNames(packetName string) []string {
	var names []string
	for _, p := range settableProperties {
		if slices.Contains(strings.Fields(p.packets), packetName) {
			names = append(names, p.name)
		}
	}
	return names
}

// propertyByID knows every property that a PUBLISH can carry.
func propertyByID(id packet.PropID) property {
	return settableProperties[slices.IndexFunc(settableProperties, func(p property) bool { return p.id == id })]
}

// joinPropertyWords makes one argument of the three or four that follow each
// -D, since pflag gives a flag one value and the words may start with a dash.
func joinPropertyWords(cmd *cobra.Command, args []string) []string {
	joined := []string{} // not nil, or cobra reads os.Args
	for len(args) > 0 {
		arg := args[0]
		joined, args = append(joined, arg), args[1:]
		name := flagAwaitingValue(cmd, arg)
		if name == "" || len(args) == 0 {
			continue
		}
		n := 1
		if name == propertyFlag {
			if n = 3; len(args) > 1 && args[1] == "user-property" {
				n = 4
			}
			n = min(n, len(args))
		}
		joined, args = append(joined, strings.Join(args[:n], wordBreak)), args[n:]
	}
	return joined
}

// flagAwaitingValue returns the flag, if any, whose value follows arg.
func flagAwaitingValue(cmd *cobra.Command, arg string) string {
	if name, long := strings.CutPrefix(arg, "--"); long {
		if f := cmd.Flags().Lookup(name); f != nil && f.NoOptDefVal == "" {
			return f.Name
		}
	} else if letters, short := strings.CutPrefix(arg, "-"); short {
		for i := range len(letters) {
			f := cmd.Flags().ShorthandLookup(letters[i : i+1])
			if f != nil && f.NoOptDefVal != "" {
				continue // a switch, as in -rq 1
			}
			if f != nil && i == len(letters)-1 {
				return f.Name
			}
			break
		}
	}
	return ""
}

// parseProperties encodes the values of -D, by the packet that they go in.
func parseProperties(command string, values []string) (map[string]packet.Props, error) {
	props := map[string]packet.Props{}
	for _, value := range values {
		words := strings.Split(value, wordBreak)
		if len(words) < 3 || words[1] == "user-property" && len(words) < 4 {
			return nil, fmt.Errorf("-D %s is incomplete; write -D PACKET NAME VALUE, or -D PACKET user-property KEY VALUE",
				strings.Join(words, " "))
		}
		where, name := strings.ToLower(words[0]), words[1]
		if packets := packetsSentBy[command]; !slices.Contains(packets, where) {
			return nil, fmt.Errorf("-D: %s sends no packet %q; use one of %s", command, words[0], strings.Join(packets, ", "))
		}
		if names := propertyNames(where); !slices.Contains(names, name) {
			return nil, fmt.Errorf("-D: %s has no property %q; use one of %s", where, name, strings.Join(names, ", "))
		}
		p := settableProperties[slices.IndexFunc(settableProperties, func(p property) bool { return p.name == name })]
		var err error
		if props[where], err = p.add(props[where], "-D "+where+" "+name, words[2:]); err != nil {
			return nil, err
		}
	}
	if _, data := props["connect"].Find(packet.AuthData); data {
		if _, method := props["connect"].Find(packet.AuthMethod); !method {
			return nil, errors.New("-D connect authentication-data needs a method; add -D connect authentication-method NAME")
		}
	}
	return props, nil
}

func (p property) add(props packet.Props, flag string, words []string) (packet.Props, error) {
	if p.id == packet.UserProperty {
		return props.AddUser(words[0], words[1]), cmp.Or(checkText(flag, words[0]), checkText(flag, words[1]))
	}
	if _, twice := props.Find(p.id); twice {
		return nil, fmt.Errorf("%s is given twice; keep one", flag)
	}
	if p.max > 0 {
		n, err := strconv.ParseUint(words[0], 10, 32)
		if err != nil || n < p.min || n > p.max {
			return nil, fmt.Errorf("%s cannot be %q; use %d to %d", flag, words[0], p.min, p.max)
		}
		return props.AddInt(p.id, uint32(n)), nil
	}
	check := checkText
	switch p.id {
	case packet.CorrelationData, packet.AuthData:
		check = checkLength
	case packet.ResponseTopic:
		check = checkTopicName
	}
	return props.AddString(p.id, words[0]), check(flag, words[0])
}

// completeProperties offers packets after -D, and then that packet's
// properties, which the shell's request presents as arguments.
func completeProperties(cmd *cobra.Command) {
	completeFlag(cmd, propertyFlag, packetsSentBy[cmd.Name()]...)
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		packets, _ := cmd.Flags().GetStringArray(propertyFlag)
		named := 0
		for ; len(args) > 0; named++ {
			words := 2
			if args[0] == "user-property" {
				words = 3
			}
			if len(args) < words {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			args = args[words:]
		}
		if named >= len(packets)/completionParses {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return propertyNames(strings.ToLower(packets[named])), cobra.ShellCompDirectiveNoFileComp
	}
}

// completionParses is how often cobra parses the flags of a line that it
// completes; a repeatable flag collects its values each time.
const completionParses = 2
