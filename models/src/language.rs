//! The ways in which clients name a language.

/// Each language's code as speech models have it, then its English names and any other code in use.
const LANGUAGES: &str = "\
    af,afrikaans; am,amharic; ar,arabic; as,assamese; az,azerbaijani; ba,bashkir; be,belarusian; \
    bg,bulgarian; bn,bengali; bo,tibetan; br,breton; bs,bosnian; ca,catalan,valencian; cs,czech; \
    cy,welsh; da,danish; de,german; el,greek; en,english; es,spanish,castilian; et,estonian; eu,basque; \
    fa,persian,farsi; fi,finnish; fo,faroese; fr,french; gl,galician; gu,gujarati; ha,hausa; \
    haw,hawaiian; he,hebrew,iw; hi,hindi; hr,croatian; ht,haitian creole,haitian; hu,hungarian; \
    hy,armenian; id,indonesian,in; is,icelandic; it,italian; ja,japanese; jw,javanese,jv; ka,georgian; \
    kk,kazakh; km,khmer; kn,kannada; ko,korean; la,latin; lb,luxembourgish; ln,lingala; lo,lao; \
    lt,lithuanian; lv,latvian; mg,malagasy; mi,maori; mk,macedonian; ml,malayalam; mn,mongolian; \
    mr,marathi; ms,malay; mt,maltese; my,burmese,myanmar; ne,nepali; nl,dutch,flemish; nn,nynorsk; \
    no,norwegian,nb,bokmål; oc,occitan; pa,punjabi,panjabi; pl,polish; ps,pashto,pushto; pt,portuguese; \
    ro,romanian,moldovan; ru,russian; sa,sanskrit; sd,sindhi; si,sinhala,sinhalese; sk,slovak; \
    sl,slovenian; sn,shona; so,somali; sq,albanian; sr,serbian; su,sundanese; sv,swedish; sw,swahili; \
    ta,tamil; te,telugu; tg,tajik; th,thai; tk,turkmen; tl,tagalog,filipino,fil; tr,turkish; tt,tatar; \
    uk,ukrainian; ur,urdu; uz,uzbek; vi,vietnamese; yi,yiddish; yo,yoruba; yue,cantonese; \
    zh,chinese,mandarin,cmn";

/// The code for a tag or an English name, in lower case. A region makes no difference, so "en-US", "English" and
/// "English (UK)" are all "en". A name that is not known is returned as it is.
pub fn code_of(tag: &str) -> String {
    let bare = tag.split(['-', '_', '(']).next().unwrap_or_default().trim().to_lowercase();
    let names = LANGUAGES.split("; ").map(|language| language.split(','));
    let code =
        names.clone().find(|names| names.clone().any(|name| name == bare)).and_then(|mut names| names.next());
    code.map_or(bare, str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_language_is_found_by_its_tag_or_its_name() {
        let cases = [
            ("english", "en"),
            (" English (UK)", "en"),
            ("pt_BR", "pt"),
            ("Haitian Creole", "ht"),
            ("Mandarin", "zh"),
            ("nb-NO", "no"),
            ("Klingon", "klingon"),
            ("", ""),
        ];
        for (tag, code) in cases {
            assert_eq!(code_of(tag), code, "{tag:?}");
        }
    }
}
