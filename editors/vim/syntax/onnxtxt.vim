" The ONNX textual syntax.
if exists("b:current_syntax")
  finish
endif

syntax match onnxOperator "\<\h[[:alnum:]_.]*\%(:\w\+\)\?\ze\s*[<(]"
syntax match onnxKey "\<\h\w*\ze:\s"
syntax match onnxType "\<\%(u\?int\d\+\|b\?float\%(\d\w*\)\?\|complex\d\+\)\>"
syntax keyword onnxType double bool string undefined
syntax match onnxType "\<\%(seq\|map\|optional\|sparse_tensor\|opaque\)\ze\s*("
syntax match onnxNumber "-\?\<\%(\d\+\.\?\d*\%([eE][+-]\?\d\+\)\?\|\%(inf\|infinity\|nan\)\>\)"
syntax match onnxReference "@\w\+"
syntax region onnxString start=+"+ skip=+\\.+ end=+"+
syntax match onnxComment "\%(#\|//\).*"
syntax match onnxNote "#[:=].*"

highlight default link onnxOperator Function
highlight default link onnxKey Identifier
highlight default link onnxType Type
highlight default link onnxNumber Number
highlight default link onnxReference PreProc
highlight default link onnxString String
highlight default link onnxComment Comment
highlight default link onnxNote SpecialComment

let b:current_syntax = "onnxtxt"
