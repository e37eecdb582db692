// CodeMirror, set up for Tailrace's SQL. Its colours are in writing.css.
import { autocompletion, closeBrackets, completeAnyWord } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { sql, SQLDialect } from "@codemirror/lang-sql";
import { bracketMatching, syntaxHighlighting } from "@codemirror/language";
import { lintGutter, setDiagnostics } from "@codemirror/lint";
import { unifiedMergeView } from "@codemirror/merge";
import { EditorState } from "@codemirror/state";
import { EditorView, highlightActiveLine, keymap, lineNumbers } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";

const dialect = SQLDialect.define({
  keywords: `after all and anti as asc between by case cast create cross current desc descriptor
    distinct else end except exists false filter following for from full group having hop ilike in
    inner insert intersect interval into is join key lateral left like limit metadata not null of on
    or order outer over partition preceding primary qualify range right rows select semi session set
    stages system_time table then triggers true tumble unbounded union unnest using values view
    watermark when where with workflow`.replace(/\s+/g, " "),
  types: `bigint blob boolean date decimal double float int integer json map real smallint struct
    text timestamp timestamptz tinyint varchar`.replace(/\s+/g, " "),
  identifierQuotes: '"`',
});

const common = [
  lineNumbers(),
  sql({ dialect, upperCaseKeywords: true }),
  syntaxHighlighting(classHighlighter),
  EditorView.lineWrapping,
  EditorView.cspNonce.of(document.querySelector<HTMLElement>("style[nonce]")!.nonce!),
];

export class SqlEditor extends EditorView {
  constructor(parent: HTMLElement, text: string, onChange: (text: string) => void) {
    super({
      parent,
      doc: text,
      extensions: [
        common,
        history(),
        bracketMatching(),
        closeBrackets(),
        autocompletion({ activateOnTyping: false }),
        dialect.language.data.of({ autocomplete: completeAnyWord }),
        highlightActiveLine(),
        lintGutter(),
        // Mod-Enter is the page's.
        keymap.of([...defaultKeymap.filter(({ key }) => key !== "Mod-Enter"), ...historyKeymap]),
        EditorView.contentAttributes.of({ "aria-label": "SQL" }),
        EditorView.updateListener.of(({ docChanged, state }) => {
          if (docChanged) onChange(state.doc.toString());
        }),
      ],
    });
  }

  /** The server counts columns in code points, from 1. */
  markMistake(lineNumber: number, column: number, message: string) {
    const { state } = this;
    const line = state.doc.line(Math.min(lineNumber, state.doc.lines));
    const from = line.from + [...line.text].slice(0, column - 1).join("").length;
    const to = state.wordAt(from)?.to ?? Math.min(from + 1, line.to);
    this.dispatch(setDiagnostics(state, [{ from, to, severity: "error", message }]), {
      selection: { anchor: from },
      scrollIntoView: true,
    });
    this.focus();
  }

  clearMistake() {
    this.dispatch(setDiagnostics(this.state, []));
  }
}

export function showDifference(parent: HTMLElement, before: string, after: string) {
  const collapseUnchanged = { margin: 4, minSize: 8 };
  const changes = unifiedMergeView({ original: before, mergeControls: false, collapseUnchanged });
  return new EditorView({
    parent,
    doc: after,
    extensions: [
      common,
      EditorState.readOnly.of(true),
      EditorView.editable.of(false),
      before === after ? [] : changes,
    ],
  });
}
